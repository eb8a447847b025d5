// shop.js PORT: an HTTP service that builds, searches and packs an order for each request.

const { createHash } = require("node:crypto");
const { createServer } = require("node:http");
const { gzipSync } = require("node:zlib");

function buildOrder(count) {
  return Array.from({ length: count }, (_, n) => ({ name: `item-${(n * 7919) % 1000}`, price: n % 97 }));
}

function pack(order) {
  const text = JSON.stringify(order.sort((a, b) => (a.name < b.name ? -1 : 1)));
  const sevens = text.match(/item-\d*7/g).length + JSON.parse(text).length;
  return `${sevens} ${createHash("sha256").update(gzipSync(text)).digest("hex")}`;
}

createServer((_, response) => response.end(pack(buildOrder(3000)))).listen(Number(process.argv[2]), "127.0.0.1");
