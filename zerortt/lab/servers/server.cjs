// An empty page on Node's TLS with its defaults. Arguments: address, port, a file with certificate and key.
const [address, port, file] = process.argv.slice(2);
const pem = require("node:fs").readFileSync(file);
require("node:https")
  .createServer({ cert: pem, key: pem }, (request, response) => response.end())
  .listen(Number(port), address);
