// Runs the lab's commands inside a virtual machine. It speaks JSON lines over a serial port, which no firewall can cut.
// In: {id, argv, env} or {id, signal}. Out: {booted}, then for each id {pid}, {stdout}, {stderr} and at last {exit}.
import { spawn } from "node:child_process";
import { createReadStream, openSync, readdirSync, writeSync } from "node:fs";
import { createInterface } from "node:readline";

const port = openSync(`/dev/${readdirSync("/sys/class/virtio-ports")[0]}`, "r+");
const children = new Map();

function send(message) {
  const line = Buffer.from(`${JSON.stringify(message)}\n`);
  for (let sent = 0; sent < line.length; ) sent += writeSync(port, line, sent);
}

function start({ id, argv: [file, ...args], env }) {
  const child = spawn(file, args, { env });
  children.set(id, child);
  send({ id, pid: child.pid });
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => send({ id, [name]: text }));
  }
  child.on("error", (error) => send({ id, stderr: String(error) }));
  child.on("close", (code, signal) => {
    children.delete(id);
    send({ id, exit: code ?? signal });
  });
}

send({ booted: true });
for await (const line of createInterface({ input: createReadStream("", { fd: port }) })) {
  const message = JSON.parse(line);
  if (message.signal) children.get(message.id)?.kill(message.signal);
  else start(message);
}
