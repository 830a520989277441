import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { buildExecutable } from "../binary/executable.ts";
import { IMAGE } from "../lab/docker.ts";
import { PACKETS } from "../lab/enforcing.ts";
import { describeWith, job, openLab, program, REPO, startNomad, task, VIRTUAL_TIMEOUT_MS } from "../lab/index.ts";
import { PATIENT_SERVER, soon, TIMEOUT_MS } from "./cluster.ts";
import { DATA_DIR, startSystemdNode } from "./systemd-node.ts";

// docs/five-minutes.md runs first, as it is written. The other tests go on with the machine that it has set up.

const describe = await describeWith("virtual", "nomad", "cni", "containers", "nft", "openssl");
const SLOW = { timeout: 2 * TIMEOUT_MS };
/** Under emulation the page alone takes minutes, so only `npm run test:machine` runs these. */
const long = test.runIf(process.env.LAB_LONG);

const PAGE = readFileSync(join(REPO, "docs/five-minutes.md"), "utf8");
const STEPS = [...PAGE.matchAll(/```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?/gs)];

/** Without the times, addresses and counts, and the padding that follows from them. */
const alike = (output) =>
  output.replace(/\d{4}-\S+Z|172\.26\.\d+\.\d+|(?<= )\d+(?= +ingress)/g, "#").replace(/ +/g, " ");

const WATCHED =
  "/etc/allocwatch /etc/nomad.d /etc/docker/daemon.json /etc/containers /etc/systemd/system /opt/cni /usr/lib/cni";

describe("install and uninstall, on a machine with systemd", () => {
  let lab, nomad, node, executable, environment, asItWas, bystander, listener, senders;

  /** Runs lines of a shell. Their exports last, as in one terminal. */
  function type(script) {
    const text = `. ${environment}; set -e\n${script.replace("busybox:stable", IMAGE)}\nexport -p >${environment}`;
    return node.sh(`bash ${node.machine.write(lab.uniqueName("step"), text)} </dev/null`);
  }
  const everything = () =>
    node.sh(
      `find ${WATCHED} /usr/local/bin/allocwatch -printf '%p %m %l\\n' -type f -size -99k -exec md5sum {} + 2>/dev/null | sort`,
    );
  /** How often each running allocation's task has restarted. */
  const running = async () =>
    Object.fromEntries(
      (await nomad.api.get("/v1/allocations"))
        .filter(({ ClientStatus }) => ClientStatus === "running")
        .map(({ ID, TaskStates }) => [ID, TaskStates.main.Restarts]),
    );
  const run = async (...args) => (await nomad.run(job(...args), VIRTUAL_TIMEOUT_MS))[0];
  const sleeping = { tasks: [task("raw_exec", { command: "/bin/busybox", args: ["sleep", "86400"] })] };
  const heard = (letter) => listener.stdout.split(letter).length - 1;

  beforeAll(async () => {
    lab = await openLab();
    [nomad, executable] = await Promise.all([
      startNomad(lab, { acl: true, config: PATIENT_SERVER }),
      buildExecutable(lab),
    ]);
    node = await startSystemdNode(nomad, "worker-1");
    const path = [executable.directory, dirname(await program("nomad")), process.env.PATH].join(":");
    environment = "/root/environment";
    await node.sh(`echo ${node.machine.address} service.example >>/etc/hosts
      echo export PATH=/usr/local/bin:${path} NOMAD_ADDR=${nomad.api.url} NOMAD_TOKEN=${nomad.token} >${environment}`);
    asItWas = await everything();
    bystander = await run("bystander", { network: "cni/lan", ...sleeping });
  }, TIMEOUT_MS);
  afterAll(() => lab?.close());

  long('the page "Five minutes to a guarded database" gives the output that it shows', SLOW, async () => {
    expect(STEPS.length).toBeGreaterThan(6);
    for (const [, script, shown] of STEPS) {
      const step = async () => {
        const output = await type(script);
        if (shown !== undefined) expect(alike(output)).toBe(alike(shown));
      };
      // A reader repeats a step that only looks.
      await (/^(nomad alloc exec|allocwatch policy denials)/.test(script) ? soon(step) : step());
      if (script.includes("install agent")) await node.isReady();
    }
    expect(await running()).toMatchObject({ [bystander.ID]: 0 });
  });

  long("it ends with the gate in use, secrets that only root reads, and nothing for doctor to mend", SLOW, async () => {
    const { findings } = JSON.parse(await type("NOMAD_ADDR=127.0.0.1:1 allocwatch doctor --json"));
    expect(findings.filter(({ result }) => result === "warn" || result === "fail")).toEqual([]);
    const sound = findings.flatMap(({ check, result }) => (result === "ok" ? check : []));
    expect(sound).toEqual(expect.arrayContaining(["acl", "agent token", "policies", "node rules", "node gate"]));
    expect(await node.sh("stat -c '%a %U' /etc/allocwatch/* /etc/ssl/allocwatch.key | sort -u")).toBe("600 root\n");
    expect(await node.sh("cut -d= -f1 /etc/allocwatch/agent.env")).not.toMatch(/^(ALLOCWATCH|NOMAD)_TOKEN$/m);
    expect(await node.sh("docker info --format {{.DefaultRuntime}}")).toBe("allocwatch\n");
  });

  long(
    "a second run changes nothing, and a newer executable upgrades each unit that it is asked to",
    SLOW,
    async () => {
      const pids = async () =>
        (await node.sh("systemctl show -p MainPID --value allocwatch allocwatch-agent nomad")).match(/\d+/g);
      const [before, files] = [await pids(), await everything()];
      expect(await type("allocwatch install agent --restart")).toBe("Nothing to change.\n");
      expect(await type("allocwatch install serve")).toMatch(
        /^Nothing to change.\n\nThis shell's NOMAD_TOKEN was not taken/,
      );
      expect([await pids(), await everything()]).toEqual([before, files]);

      const newer = await type(`cp ${executable.path} /root/newer; echo >>/root/newer; /root/newer install agent`);
      expect(newer).toMatch(
        /^change +\/usr\/local\/bin\/allocwatch\nrestart allocwatch-agent.service\n.*allocwatch install serve/s,
      );
      expect((await pids()).map((pid, n) => pid === before[n])).toEqual([true, false, true]);
      await type("cmp /root/newer /usr/local/bin/allocwatch; allocwatch install serve");
      expect((await pids()).map((pid, n) => pid === before[n])).toEqual([false, false, true]);
    },
  );

  long("dns is installed on port 53, and a port that is taken is refused", SLOW, async () => {
    await expect(type("allocwatch install dns --listen 127.0.0.1:4657")).rejects.toThrow(/EADDRINUSE.*change --listen/);
    await type("allocwatch install dns --listen 127.0.0.1:53");
    await soon(async () =>
      expect(await node.sh("/bin/busybox nslookup -type=a bystander.default.job.nomad 127.0.0.1")).toContain(
        (await nomad.allocation(bystander.ID)).NetworkStatus.Address,
      ),
    );
  });

  long(
    "a governed job that sends from its first instruction gets nothing out, also through a reboot",
    SLOW,
    async () => {
      // Under emulation, Docker would take minutes to start with their containers.
      await type("for name in db api crawler; do nomad job stop -detach $name; done");
      await soon(async () => expect(await node.sh("docker ps -aq")).toBe(""));
      const outside = await lab.machine("outside");
      listener = await outside.start([...PACKETS, "listen", "7000"], { ready: ({ stdout }) => stdout });
      await type("echo '{ select: { job: quiet* }, egress: [] }' | allocwatch policy apply - --name quiet --wait");
      const sending = (letter) => {
        const script = `while :; do echo ${letter} | /bin/busybox timeout 3 /bin/busybox nc ${outside.address} 7000; echo >>/run/tried-$NOMAD_JOB_ID; /bin/busybox sleep 2; done`;
        return { tasks: [task("raw_exec", { command: "/bin/busybox", args: ["sh", "-c", script] })] };
      };
      senders = [
        await run("quiet-lan", { network: "cni/lan", ...sending("Q") }),
        await run("quiet-bridge", { network: "bridge", ...sending("Q") }),
        await run("quiet-host", sending("Q")),
        await run("usual", { network: "cni/lan", ...sending("U") }),
      ];
      async function onlyUsualIsHeard() {
        const before = heard("U");
        for (const { JobID } of senders) await soon(() => node.sh(`cat /run/tried-${JobID}`));
        await soon(() => expect(heard("U")).toBeGreaterThan(before));
        expect(heard("Q")).toBe(0);
      }
      await onlyUsualIsHeard();
      await node.machine.reboot();
      // host-local still has the leases of those on `cni/lan`, so Nomad fails them, and places others.
      await onlyUsualIsHeard();
      await soon(async () => expect(Object.keys(await running())).toHaveLength([bystander, ...senders].length));
      await soon(async () => expect(await type("allocwatch policy list")).toMatch(/quiet .* enforced/));
    },
  );

  long("uninstall opens the node, ends no allocation, and in the end leaves the machine as it was", SLOW, async () => {
    await node.sh(`docker run --detach --name own --network none ${IMAGE}`);
    const before = await running();
    const said = await type("allocwatch uninstall --restart");
    expect(said).toMatch(
      /containers need the gate's runtime.*policies remain as Variables.*history remains.*run this again/s,
    );
    await node.isReady();
    await soon(() => expect(heard("Q")).toBeGreaterThan(0));
    expect(await running()).toEqual(before);
    const namespaces = "/run/netns/*";
    expect(
      await node.sh(`for each in /proc/1/ns/net ${namespaces}; do nsenter --net=$each nft list tables; done; ip link`),
    ).not.toMatch(/allocwatch|4656/);

    // Its containers can still be stopped, and new ones start.
    await node.sh(`docker exec own sleep 0; docker rm --force own; docker run --rm --network none ${IMAGE} sleep 0`);
    await type("allocwatch uninstall");
    expect(await everything()).toBe(asItWas);
    expect(await node.sh(`ls ${DATA_DIR}`)).not.toContain("allocwatch");
    await run("after", { network: "cni/lan", ...sleeping });
  });
});
