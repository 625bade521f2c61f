// Portkey's gateway listens on every interface and has no setting for it. Preloaded, this keeps it on loopback.
const net = require("node:net");
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", rest.find((item) => typeof item === "function"));
};
