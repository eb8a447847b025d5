%% erl -run chains main (SHAPE MS)...: as chains.py, for the first scheduler.
%% Adding to a result keeps a call from becoming a jump.

-module(chains).
-export([main/1, burn/2]).
-export([plain/1, library/1, built_in/1, spawned/1, elixir/1, unicode/1, deep/1, renamed/1, waiting/1]).

call_thread(Name) -> ok = file:write_file(persistent_term:get(name_file), Name, [raw]).

cpu_ms() -> element(1, erlang:statistics(runtime)).

step(Sum) -> (Sum * 31 + 7) rem 1000003.

%% Its word on the stack is not set at once, and still has the return address into `leave_words`.
relay(Sum) ->
    Mixed = (Sum * 17 + 3) rem 1000003,
    step(Mixed) + step(Sum).

leave_words(Sum) -> step(Sum) + 1.

spin(0, Sum) -> Sum;
spin(Turns, Sum) -> spin(Turns - 1, relay(leave_words(Sum))).

until(Stop, Work) ->
    case cpu_ms() < Stop of
        true -> Work(), until(Stop, Work);
        false -> 0
    end.

burn(Shape, Ms) ->
    call_thread(Shape),
    Result = until(cpu_ms() + Ms, fun() -> spin(20000, 1) end),
    call_thread("done"),
    Result.

sell(Ms) -> try burn("plain", Ms) catch throw:Sum -> Sum end + 1. % the call

plain(Ms) -> sell(Ms) + 1.

library(Ms) -> length(lists:map(fun(Each) -> burn("library", Each) + 1 end, [Ms])).

built_in(Ms) ->
    Text = binary:copy(<<"text">>, 100000),
    call_thread("built_in"),
    until(cpu_ms() + Ms, fun() -> erlang:adler32(Text) + erlang:crc32(Text) end),
    call_thread("done").

spawned(Ms) ->
    {_, Monitor} = spawn_monitor(fun() -> burn("spawned", Ms) + 1 end),
    receive {'DOWN', Monitor, _, _, _} -> ok end.

compiled(Module, Function, Shape) ->
    Text = io_lib:format("~w(Ms) -> chains:burn(~p, Ms) + 1.", [Function, Shape]),
    {ok, Tokens, _} = erl_scan:string(lists:flatten(Text)),
    {ok, Form} = erl_parse:parse_form(Tokens),
    Head = [{file, {"made.erl", 1}}, {module, Module}, {export, [{Function, 1}]}],
    {ok, _, Code} = compile:forms([{attribute, 1, Key, Value} || {Key, Value} <- Head] ++ [Form]),
    Code.

load_and_run(Module, Function, Code, Ms) ->
    {module, _} = code:load_binary(Module, "made.erl", Code),
    Module:Function(Ms),
    code:delete(Module),
    code:purge(Module).

elixir(Ms) -> load_and_run('Elixir.Store.Shop', sell, compiled('Elixir.Store.Shop', sell, "elixir"), Ms).

unicode(Ms) -> 'größe_計算'(Ms) + 1.

'größe_計算'(Ms) -> burn("unicode", Ms) + 1.

deep(Ms) -> deep(Ms, 600).

deep(Ms, 0) -> burn("deep", Ms) + 1;
deep(Ms, Depth) -> deep(Ms, Depth - 1) + 1.

%% Each is freed, and the next takes its place in memory.
renamed(Ms) ->
    Turns = [lists:flatten(io_lib:format("turn_~3..0b", [Turn])) || Turn <- lists:seq(1, Ms div 10)],
    length([load_and_run(up, list_to_atom(It), compiled(up, list_to_atom(It), It), 10) || It <- Turns]).

waiting(_) ->
    io:format("ready~n"),
    io:get_line("").

run([]) -> ok;
run([Shape, Ms | Rest]) -> apply(chains, list_to_atom(Shape), [list_to_integer(Ms)]), run(Rest).

main(Words) ->
    Names = [<<"1_scheduler\n">>, <<"erts_sched_1\n">>],
    [File] = [It || It <- filelib:wildcard("/proc/self/task/*/comm"), lists:member(element(2, file:read_file(It)), Names)],
    persistent_term:put(name_file, File),
    run(Words),
    halt().
