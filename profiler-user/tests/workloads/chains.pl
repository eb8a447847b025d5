# chains.pl (SHAPE MS)...: as chains.py.

use strict;
use warnings;
no warnings 'recursion';
use feature 'lexical_subs';
use utf8;

use List::Util 'first';
use Time::HiRes qw(clock_gettime CLOCK_THREAD_CPUTIME_ID);

sub call_thread {
    open my $file, '>', '/proc/thread-self/comm' or die $!;
    syswrite $file, shift;
}

sub spin {
    my $turn = 0;
    $turn++ while $turn < 20_000;    # the hot line
}

sub burn {
    my ($shape, $ms) = @_;
    my $stop = clock_gettime(CLOCK_THREAD_CPUTIME_ID) + $ms / 1000;
    call_thread($shape);
    spin() while clock_gettime(CLOCK_THREAD_CPUTIME_ID) < $stop;
    call_thread('done');
}

package Store::Shop {
    sub sell {
        my (undef, $ms) = @_;
        my sub count { $_[0]->() }
        for my $once (1) {
            eval { count(sub { main::burn('plain', $ms) }) };    # the call
        }
    }

    sub TIESCALAR { bless [ @_[ 1, 2 ] ] }
    sub FETCH     { eval { main::burn(@{ $_[0] }) } }
}

sub plain { Store::Shop->sell(shift) }

sub callback {
    tie my $value, 'Store::Shop', 'callback', shift;
    my $copy = $value;
}

sub sorted {
    my $ms = shift;
    my @sorted = sort { burn('sorted', $ms) } 1, 2;
}

sub ordered {
    tie my $value, 'Store::Shop', 'ordered', shift;
    my @sorted = sort { $value <=> $b } 1, 2;
}

sub extension {
    my $ms = shift;
    first { burn('extension', $ms) } 1;
}

sub compiling { eval "BEGIN { burn('compiling', $_[0]) }" }

# It stays, as its code is freed with it.
sub thread {
    require threads;
    pipe my $reader, my $writer;
    threads->create(sub { burn('thread', shift); syswrite $writer, "\n"; sleep }, shift)->detach;
    my $line = <$reader>;
}

sub forked {
    return wait if fork;
    burn('forked', shift);
    exit;
}

sub unicode { größe_計算(shift) }

sub größe_計算 { burn('unicode', shift) }

sub deep {
    my ($ms, $depth) = (@_, 600);
    $depth ? deep($ms, $depth - 1) : burn('deep', $ms);
}

# Each is freed, and the next takes its place in memory. TURN stands for its label.
sub recycle {
    my ($ms, $source) = @_;
    for my $number (1 .. $ms / 5) {
        my $turn = sprintf 'turn_%03d', $number;
        eval $source =~ s/TURN/$turn/gr;
        delete @main::{ $turn, "X${turn}::" };
    }
}

sub renamed   { recycle(shift, qq{#line 1 "/made/up.pl"\nsub TURN { burn('TURN', 5) } TURN()}) }
sub refiled   { recycle(shift, qq{#line 1 "/made/TURN.pl"\nburn('TURN', 5)}) }
sub reclassed { recycle(shift, qq{#line 1 "/made/up.pl"\nsub XTURN::run { burn('TURN', 5) } XTURN::run()}) }

sub napping {
    call_thread('napping');
    print "napping\n";
    Time::HiRes::sleep(shift() / 1000);
}

sub waiting {
    print "ready\n";
    my $line = <STDIN>;
}

$| = 1;
while (my ($shape, $ms) = splice @ARGV, 0, 2) {
    main->can($shape)->($ms);
}
