// Prints each change to this namespace's nftables, after the time in milliseconds: node monitor.js NFT
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const { stdout } = spawn("stdbuf", ["--output=L", process.argv[2], "monitor"], {
  stdio: ["ignore", "pipe", "inherit"],
});
for await (const line of createInterface(stdout)) console.log(performance.timeOrigin + performance.now(), line);
