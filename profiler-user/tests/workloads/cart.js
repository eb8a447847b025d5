// cart.js SECONDS: prices carts for that CPU time.

function price_cart(count) {
  let total = 0;
  for (let item = 0; item < count; item++) total = (total * 31 + item) % 1000003; // hot
  return total;
}

const seconds = () => process.cpuUsage().user / 1e6;
for (const end = seconds() + Number(process.argv[2]); seconds() < end; ) process.exitCode = price_cart(2e6) < 0 ? 1 : 0;
