import { readFileSync } from "node:fs";
import { canonicalIp, isLoopback } from "../../../model/ip.ts";
import { runIn } from "../../../nftables/nft.ts";

// Who listens on the node's own network. A job may declare a port that is the node's, and listen on one that it has not
// declared, so only the sockets can say whose a port is.

export interface Listener {
  port: number;
  onLoopback: boolean;
  /** The paths of its process's cgroups, in which Nomad and the container runtimes put their IDs. */
  cgroups: string;
}

/** From here on Linux hands ports to clients, and an unconnected UDP client looks like a server. */
export const FIRST_EPHEMERAL_PORT = 32_768;
/** These hold a mapped port open for a container. */
const PROXIES = /"(docker-proxy|dockerd|conmon|podman|rootlessport)"/;
const LIST = ["ss", "--no-header", "--numeric", "--listening", "--tcp", "--udp", "--extended"];

export class Listeners {
  found: Listener[] = [];
  #sockets = "";

  async refresh(): Promise<void> {
    const sockets = serversIn(await runIn(undefined, LIST))
      .map(({ line }) => /ino:\d+/.exec(line)?.[0])
      .sort()
      .join();
    if (sockets === this.#sockets) return;
    // Naming the processes takes a look at every open file of the node.
    this.found = serversIn(await runIn(undefined, [...LIST, "--processes"])).flatMap(({ line, ...server }) => {
      const [, pid] = /pid=(\d+)/.exec(line) ?? [];
      return PROXIES.test(line) ? [] : { ...server, cgroups: `${/cgroup:\S+/.exec(line)?.[0]} ${cgroupsOf(pid)}` };
    });
    this.#sockets = sockets;
  }
}

function serversIn(output: string): { port: number; onLoopback: boolean; line: string }[] {
  return output.split("\n").flatMap((line) => {
    const [protocol, , , , local = ""] = line.trim().split(/\s+/);
    const colon = local.lastIndexOf(":");
    const [ip, port] = [canonicalIp(local.slice(0, colon).replace(/%[^\]]*/, "")), Number(local.slice(colon + 1))];
    const isServer = protocol === "tcp" || (protocol === "udp" && port < FIRST_EPHEMERAL_PORT);
    return isServer ? { port, onLoopback: ip !== null && isLoopback(ip), line } : [];
  });
}

function cgroupsOf(pid: string | undefined): string {
  try {
    return pid === undefined ? "" : readFileSync(`/proc/${pid}/cgroup`, "utf8");
  } catch {
    return "";
  }
}
