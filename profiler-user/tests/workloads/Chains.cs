// Chains.dll (SHAPE MS)...: as chains.py.

using System;
using System.Collections.Generic;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

namespace Example;

public static unsafe class Native
{
    [DllImport("libc")] public static extern int prctl(int option, string name);
    [DllImport("libc")] public static extern int clock_gettime(int clock, long* time);
    [DllImport("libc")] public static extern void qsort(int* items, nint count, nint size, delegate* unmanaged<int*, int*, int> compare);

    public static void CallThread(string name) => prctl(15, name);

    public static long CpuMs()
    {
        long* time = stackalloc long[2];
        clock_gettime(3, time);
        return time[0] * 1000 + time[1] / 1000000;
    }

    [UnmanagedCallersOnly]
    public static int Compare(int* one, int* other) => Chains.Burn("callback", *one) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Sort(int ms)
    {
        int* pair = stackalloc int[] { ms, ms };
        qsort(pair, 2, sizeof(int), &Compare);
    }
}

// Adding to a result keeps a call from becoming a jump.
public class Chains
{
    const MethodImplOptions Kept = MethodImplOptions.NoInlining;

    // Optimized, these two keep no frame pointer, and much of their time is spent in entering and leaving.
    [MethodImpl(Kept)] static int Step(int sum) => sum * 31 + 7;
    [MethodImpl(Kept)] static int Relay(int sum) => Step(sum) + 1;

    [MethodImpl(Kept)]
    static int Spin(int sum)
    {
        for (var turn = 0; turn < 20000; turn++) sum = Relay(sum);
        return sum;
    }

    [MethodImpl(Kept)]
    public static int Burn(string shape, int ms)
    {
        var (stop, sum) = (Native.CpuMs() + ms, 0);
        Native.CallThread(shape);
        while (Native.CpuMs() < stop) sum = Spin(sum);
        Native.CallThread("done");
        return sum;
    }

    interface ISeller { int Sell(int ms); }

    class Shop<T> : ISeller
    {
        [MethodImpl(Kept)] public int Sell(int ms) => Count<T>(ms) + 1;
        [MethodImpl(Kept)] static int Count<U>(int ms) => Burn("plain", ms) + 1;
    }

    [MethodImpl(Kept)] static int Plain(int ms) => ((ISeller)new Shop<string>()).Sell(ms) + 1;

    [MethodImpl(Kept)] static int Callback(int ms) { Native.Sort(ms); return 1; }

    [MethodImpl(Kept)]
    static int Library(int ms) => new List<string> { "" }.TrueForAll(_ => Burn("library", ms) > 0) ? 1 : 2;

    static async Task<int> SellAsync(int ms)
    {
        await Task.Yield();
        return Burn("async", ms) + 1;
    }

    static int Async(int ms) => SellAsync(ms).Result;

    [MethodImpl(Kept)]
    static int Caught(int ms)
    {
        try { throw new InvalidOperationException(); }
        catch (InvalidOperationException) { return Burn("caught", ms) + 1; }
    }

    [MethodImpl(Kept)] static int Unicode(int ms) => Größe計算(ms) + 1;
    [MethodImpl(Kept)] static int Größe計算(int ms) => Burn("unicode", ms) + 1;

    [MethodImpl(Kept)]
    static int Turn(string name)
    {
        var method = new DynamicMethod(name, typeof(int), null);
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Ldstr, name);
        code.Emit(OpCodes.Ldc_I4, 10);
        code.Emit(OpCodes.Call, typeof(Chains).GetMethod(nameof(Burn)));
        code.Emit(OpCodes.Neg);
        code.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<int>>()() + 1;
    }

    // Each is freed, and the next takes its place in memory.
    static int Renamed(int ms)
    {
        for (var number = 0; number < ms / 10; number++)
        {
            Turn($"turn_{number:000}");
            for (var round = 0; round < 3; round++)
            {
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
        }
        return 0;
    }

    [MethodImpl(Kept)]
    static int Napping(int ms)
    {
        Native.CallThread("napping");
        Console.WriteLine("napping");
        Thread.Sleep(ms);
        return 0;
    }

    static int Waiting(int _)
    {
        Console.WriteLine("ready");
        return Console.In.ReadLine()?.Length ?? 0;
    }

    static void Main(string[] words)
    {
        const BindingFlags Any = BindingFlags.NonPublic | BindingFlags.Static | BindingFlags.IgnoreCase;
        for (var at = 0; at < words.Length; at += 2)
        {
            typeof(Chains).GetMethod(words[at], Any).CreateDelegate<Func<int, int>>()(int.Parse(words[at + 1]));
        }
    }
}
