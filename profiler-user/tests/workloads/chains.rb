# chains.rb (SHAPE MS)...: as chains.py.

def call_thread(name) = File.write("/proc/thread-self/comm", name)

def cpu_ms = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :millisecond)

def spin
  turn = 0
  turn += 1 while turn < 20_000 # the hot line
end

def burn(shape, ms)
  stop = cpu_ms + ms
  call_thread(shape)
  spin while cpu_ms < stop
  call_thread("done")
end

module Store
  def self.open(ms) = Shop.new.sell(ms)

  module Selling
    def sell(ms)
      "special variables hide the method entry" =~ /hide/
      count(ms) # the call
    end
  end

  class Shop
    include Selling

    define_method(:count) { |ms| burn("plain", ms) }
  end
end

class Blocks
  def outer(ms) = middle { middle { burn("blocks", ms) } }

  def middle = yield
end

def plain(ms) = Store.open(ms)

def blocks(ms) = Blocks.new.outer(ms)

def rescued(ms)
  raise "on purpose"
rescue RuntimeError
  burn("rescued", ms)
end

def callback(ms)
  require "./crossing"
  through_c { burn("callback", ms) }
end

def fiber(ms)
  fibers = Array.new(2) do
    Fiber.new do
      loop { take_turn(ms) }
    end
  end
  5.times { fibers.each(&:resume) }
end

def take_turn(ms)
  burn("fiber", ms / 10)
  Fiber.yield
end

def thread(ms) = Thread.new { burn("thread", ms) }.join

def forked(ms) = Process.wait(fork { burn("forked", ms) })

def unicode(ms) = größe_計算(ms)

def größe_計算(ms) = burn("unicode", ms)

def deep(ms, depth = 600) = depth.zero? ? burn("deep", ms) : deep(ms, depth - 1)

# Each is freed, and the next takes its place in memory. TURN stands for its label.
def recycle(ms, source, file)
  (ms / 5).times do |number|
    turn = format("turn_%03d", number)
    TOPLEVEL_BINDING.eval(source.gsub("TURN", turn), file.gsub("TURN", turn))
    GC.start
  end
end

def renamed(ms) = recycle(ms, "class Up; def TURN = burn('TURN', 5); new.TURN; undef TURN end", "/made/up.rb")

def refiled(ms) = recycle(ms, "proc { burn('TURN', 5) }.call", "/made/TURN.rb")

def reclassed(ms)
  source = "class XTURN; def run = burn('TURN', 5); new.run end; Object.send(:remove_const, :XTURN)"
  recycle(ms, source, "/made/up.rb")
end

def napping(ms)
  call_thread("napping")
  $stdout.puts "napping"
  sleep ms / 1000.0
end

def waiting(_)
  $stdout.puts "ready"
  $stdin.gets
end

$stdout.sync = true
arguments = ARGV.dup
__send__(arguments.shift, arguments.shift.to_i) until arguments.empty?
