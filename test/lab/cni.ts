import { dirname, join } from "node:path";
import type { Machine } from "./machine.ts";
import { program } from "./programs.ts";

/** A macvlan on the lab's network, with one address from each range. */
export function macvlan(...ranges: { subnet: string; rangeStart?: string; rangeEnd?: string }[]) {
  return { type: "macvlan", master: "eth0", ipam: { type: "host-local", ranges: ranges.map((range) => [range]) } };
}

/** Every node has these, as `cni/<name>`. Each node draws from its own part of a subnet, so none conflict. */
function standardNetworks(node: number) {
  const v4 = (net: number) => ({
    subnet: `10.${net}.0.0/16`,
    rangeStart: `10.${net}.${node}.2`,
    rangeEnd: `10.${net}.${node}.254`,
  });
  const v6 = (net: number) => ({
    subnet: `fd00:${net}::/64`,
    rangeStart: `fd00:${net}::${node}:2`,
    rangeEnd: `fd00:${net}::${node}:ffff`,
  });
  return {
    frontend: [macvlan(v4(10))],
    dual: [macvlan(v4(20), v6(20))],
    v6only: [macvlan(v6(30))],
    multi: [macvlan(v4(40), v4(41), v6(40))],
    twonics: [{ ...macvlan(v4(51)), type: "macvlan-eth1" }, macvlan(v4(50))],
  };
}

/** Writes a node's networks, and gives the client settings that load them. With the gate's directory, it ends each standard one. */
export async function configureCni(machine: Machine, extra: Record<string, object[]> = {}, gate?: string) {
  const plugin = await program("macvlan");
  // A chain gives all of its plugins one interface name, so a second interface takes a wrapper.
  const wrapper = machine.write("cni-bin/macvlan-eth1", `#!/bin/sh\nCNI_IFNAME=eth1 exec ${plugin}\n`, 0o755);
  const standard = Object.entries(standardNetworks(Number(machine.address.split(".")[3])));
  const last = gate === undefined ? [] : [{ type: "allocwatch" }];
  const networks = { ...Object.fromEntries(standard.map(([name, list]) => [name, [...list, ...last]])), ...extra };
  for (const [name, plugins] of Object.entries(networks)) {
    machine.write(`cni/${name}.conflist`, JSON.stringify({ cniVersion: "0.4.0", name, plugins }));
  }
  return `client {
    cni_path = "${[gate ?? [], dirname(plugin), dirname(wrapper)].flat().join(":")}"
    cni_config_dir = "${join(machine.directory, "cni")}"
  }`;
}
