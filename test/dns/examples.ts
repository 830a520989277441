import { readFileSync } from "node:fs";
import { join } from "node:path";
import { program, REPO } from "../lab/programs.ts";

// Other people's programs, each started with the file that deploy/examples/ has for it. They run on a machine of the
// lab, which has no route to anywhere else.

/** An example's text, with each key of `changes` replaced. */
function example(name: string, changes: Record<string, string> = {}) {
  let text = readFileSync(join(REPO, "deploy/examples", name), "utf8");
  for (const [from, to] of Object.entries(changes)) {
    if (!text.includes(from)) throw new Error(`${name} no longer has ${from}`);
    text = text.replaceAll(from, to);
  }
  return text;
}

/** On port 53 of each of the machine's addresses, with no upstream server. */
export async function startDnsmasq(machine) {
  const file = machine.write("dnsmasq.conf", example("dnsmasq.conf"));
  const alone = ["--no-daemon", "--no-resolv", "--no-hosts", "--bind-dynamic", "--stop-dns-rebind"];
  await machine.start([await program("dnsmasq"), `--conf-file=${file}`, ...alone], {
    ready: ({ log }) => log.includes("started"),
  });
  return `${machine.address}:53`;
}

/** It refuses every name that the example does not forward, so it never looks for the root servers. */
export async function startUnbound(machine) {
  const alone = `
    server:
      interface: 127.0.0.1@5353
      username: ""
      chroot: ""
      pidfile: ""
      use-syslog: no
      directory: "${machine.directory}"
      private-address: 10.0.0.0/8
      local-zone: "." refuse
      local-zone: "nomad." transparent
    `;
  const file = machine.write("unbound.conf", alone + example("unbound.conf"));
  await machine.start([await program("unbound"), "-d", "-c", file], {
    ready: ({ log }) => log.includes("start of service"),
  });
  return "127.0.0.1:5353";
}

export async function startHaproxy(machine) {
  const argv = [await program("haproxy"), "-db", "-f", machine.write("haproxy.cfg", example("haproxy.cfg"))];
  return { process: await machine.start(argv), url: `http://${machine.address}:8080/` };
}

export async function startTraefik(
  machine,
  serviceUrl: string,
  token: string,
  { service = "www.default@http", more = "" } = {},
) {
  const routes = example("traefik-routes.yml", { "shop.example": machine.address, "www.default@http": service });
  const settings = example("traefik.yml", {
    "http://allocwatch.example:4656": serviceUrl,
    "YOUR-TOKEN": token,
    "/etc/traefik/routes.yml": machine.write("routes.yml", routes),
  });
  const argv = [await program("traefik"), `--configFile=${machine.write("traefik.yml", settings + more)}`];
  return { process: await machine.start(argv), url: `http://${machine.address}:8000/` };
}
