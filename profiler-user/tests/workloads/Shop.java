package com.shop;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.zip.GZIPOutputStream;

/** Shop PORT: an HTTP service that builds, searches and packs an order for each request. */
public class Shop {
    record Item(String name, int price) {}

    static final Pattern SEVEN = Pattern.compile("item-\\d*7");

    static List<Item> buildOrder(int count) {
        return IntStream.range(0, count).mapToObj(n -> new Item("item-" + n * 7919 % 1000, n % 97)).toList();
    }

    static byte[] pack(List<Item> order) throws IOException {
        var sorted = order.stream().sorted(Comparator.comparing(Item::name));
        var text = sorted.map(Item::toString).collect(Collectors.joining(","));
        var packed = new ByteArrayOutputStream();
        try (var packer = new GZIPOutputStream(packed)) {
            packer.write(text.getBytes());
        }
        return (SEVEN.matcher(text).results().count() + " " + packed.size()).getBytes();
    }

    static void answer(HttpExchange exchange) throws IOException {
        try (exchange) {
            byte[] body = pack(buildOrder(3000));
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
        }
    }

    public static void main(String[] arguments) throws IOException {
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
        server.createContext("/", Shop::answer);
        server.setExecutor(Executors.newFixedThreadPool(50));
        server.start();
    }
}
