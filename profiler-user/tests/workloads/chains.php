<?php

// chains.php (SHAPE MS)...: as chains.py. Under FPM, the query has one pair.

function call_thread($name)
{
    static $file;
    fwrite($file ??= fopen('/proc/self/comm', 'w'), $name);
}

function cpu_ms()
{
    $used = getrusage();
    return ($used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec']) * 1000
        + ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']) / 1000;
}

function spin($sum)
{
    for ($turn = 0; $turn < 50000; $turn++) $sum = ($sum * 31 + $turn) % 1000003; // the hot line
    return $sum;
}

function burn($shape, $ms)
{
    $stop = cpu_ms() + $ms;
    call_thread($shape);
    for ($sum = 0; cpu_ms() < $stop;) {
        $sum = spin($sum);
    }
    call_thread('done');
}

trait Selling
{
    public function sellOne($ms)
    {
        $this->count($ms); // the call
    }
}

class Shop
{
    use Selling;

    public static function open($ms)
    {
        (new Shop())->sellOne($ms);
    }

    public function __call($name, $arguments)
    {
        burn('plain', $arguments[0]);
    }
}

function plain($ms)
{
    Shop::open($ms);
}

function numbers($ms)
{
    yield burn('generator', $ms);
}

function generator($ms)
{
    foreach (numbers($ms) as $_) {
    }
}

function delegated($ms)
{
    yield;
    burn('delegating', $ms);
}

function delegating($ms)
{
    foreach ((fn () => yield from delegated($ms))() as $_) {
    }
}

function mapped($ms)
{
    burn('callback', $ms);
}

function callback($ms)
{
    array_map('mapped', [$ms]);
}

function take_turns($ms)
{
    while (true) {
        burn('fiber', $ms / 10);
        Fiber::suspend();
    }
}

function fiber($ms)
{
    $fiber = new Fiber('take_turns');
    $fiber->start($ms);
    for ($turn = 1; $turn < 10; $turn++) {
        $fiber->resume();
    }
}

function pattern($ms)
{
    [$stop, $text] = [cpu_ms() + $ms, str_repeat('ab', 50000)];
    call_thread('pattern');
    while (cpu_ms() < $stop) {
        preg_match('/(?:a|b){9}\d/', $text);
    }
    call_thread('done');
}

function unicode($ms)
{
    größe_計算($ms);
}

function größe_計算($ms)
{
    burn('unicode', $ms);
}

function deep($ms, $depth = 600)
{
    $depth ? deep($ms, $depth - 1) : burn('deep', $ms);
}

// Each is freed, and the next takes its place in memory.
function refiled($ms)
{
    for ($number = 0; $number < $ms / 5; $number++) {
        $turn = sprintf('turn_%03d', $number);
        file_put_contents($file = "./$turn.php", "<?php burn('$turn', 5);");
        include $file;
    }
}

// A request's functions are freed at its end.
function renamed($number)
{
    $turn = sprintf('turn_%03d', $number);
    eval("function $turn() { burn('$turn', 10); }");
    $turn();
}

function napping($ms)
{
    call_thread('napping');
    echo "napping\n";
    usleep($ms * 1000);
}

function waiting($_)
{
    echo "ready\n";
    fgets(STDIN);
}

foreach (array_chunk($_GET ? explode(',', $_GET['run']) : array_slice($argv, 1), 2) as [$shape, $ms]) {
    $shape((int) $ms);
}
