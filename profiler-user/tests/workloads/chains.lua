-- chains.lua (SHAPE MS)...: as chains.py. A function is known by its line, so each has one of its own.

local ffi = require("ffi")
ffi.cdef("int prctl(int, const char *); int usleep(int); void qsort(void *, size_t, size_t, int (*)(int *, int *));")

local function call_thread(name)
    ffi.C.prctl(15, name)
end

local function spin(sum)
    for turn = 1, 200000 do sum = (sum * 31 + turn) % 1000003 end -- the hot line
    return sum
end

function burn(shape, ms)
    local stop, sum = os.clock() + ms / 1000, 0
    call_thread(shape)
    while os.clock() < stop do
        sum = spin(sum)
    end
    call_thread("done")
end

local function index(_, ms)
    burn("plain", ms)
end

local function sell(...)
    local _ = setmetatable({}, { __index = index })[...] -- the call
end

function plain(ms)
    pcall(sell, ms)
end

local function replace(ms)
    burn("callback", tonumber(ms))
end

function callback(ms)
    string.gsub(tostring(ms), "%d+", replace)
end

local function compare(ms)
    burn("foreign", ms[0])
    return 0
end

function foreign(ms)
    ffi.C.qsort(ffi.new("int[2]", ms), 2, 4, compare)
end

local function take_turns(ms)
    while true do
        burn("fiber", ms / 10)
        coroutine.yield()
    end
end

function fiber(ms)
    local fiber = coroutine.wrap(take_turns)
    for _ = 1, 10 do
        fiber(ms)
    end
end

function deep(ms, depth)
    if depth == 0 then burn("deep", ms) else deep(ms, (depth or 600) - 1) end
end

-- Each is freed, and the next takes its place in memory.
function refiled(ms)
    for number = 1, ms / 5 do
        local turn = string.format("turn_%03d", number)
        load("burn(..., 5)", "@/made/" .. turn .. ".lua")(turn)
        collectgarbage()
    end
end

function napping(ms)
    call_thread("napping")
    print("napping")
    ffi.C.usleep(ms * 1000)
end

function waiting()
    print("ready")
    io.read()
end

io.stdout:setvbuf("line")
for at = 1, #arg, 2 do
    _G[arg[at]](tonumber(arg[at + 1]))
end
