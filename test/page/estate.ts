import { MemoryHistory } from "../../src/history/memory.ts";
import { servedPolicies } from "../policy/rig.ts";
import { cluster, policy, stored, workload } from "../policy/samples.ts";

const JOBS = ["web", "api", "db", "cache", "queue", "worker", "search", "report", "mailer", "backup"];
const TEAMS = ["shop", "billing", "ledger", ...Array.from({ length: 17 }, (_, n) => `team-${n + 4}`)];

export const DB_TEXT = "select: { job: db }\ningress:\n  - from: [{ job: [api, report, backup] }]\n    ports: [5432]\n";
const TEXTS = {
  db: DB_TEXT,
  api: "select: { job: api }\ningress:\n  - from: [{ job: web }, { namespace: shop, job: api }]\n    ports: [8080]\n",
  web: "select: { job: web }\ningress:\n  - from: [any]\n    ports: [443]\n",
  cache: "select: { job: cache }\ningress: []\nmode: audit\n",
};
const CLOSED = `tier: baseline
select: { namespace: "*", except: [{ job: cache }] }
ingress:
  - from: [{ job: worker }]
  - { action: deny, from: [any] }
`;

/** The real routes over ten jobs and four policies for each of these many teams, with some denials and a log. */
export async function estate(teams: number) {
  const namespaces = TEAMS.slice(0, teams);
  const records = namespaces.flatMap((namespace, n) =>
    JOBS.map((job, j) =>
      workload(`${n}${j}${"0".repeat(6)}-${namespace}-${job}`, 1 + (j % 3), [`10.0.${n}.${j + 1}`], {
        namespace,
        job,
        name: `${job}.web[0]`,
      }),
    ),
  );
  const history = new MemoryHistory();
  const rig = await servedPolicies(records, [], { history });
  const rows = new Map();
  let serial = 0;
  /** Stores a version and logs it. With mistakes, the version before it stays in force. */
  function write(namespace, name, text, mistakes = []) {
    const [key, modifyIndex] = [`${namespace}/${name}`, ++serial];
    const written = { text, time: new Date(Date.now() - 9e7 + serial * 6e5).toISOString(), author: "ada", owner: null };
    const read = () => (namespace === "allocwatch" ? cluster(name, text) : policy(name, text, namespace));
    const action = rows.has(key) ? "changed" : "created";
    rows.set(key, { ...(mistakes.length > 0 ? rows.get(key) : stored(read())), modifyIndex, mistakes, written });
    const head = { id: String(serial).padStart(13, "0"), namespace, name, modifyIndex, timeMs: Date.now(), size: 1 };
    history.policies.write({ added: [{ head, body: { ...written, action, mistakes } }], forgotten: [] });
  }
  for (const namespace of namespaces) for (const [name, text] of Object.entries(TEXTS)) write(namespace, name, text);
  write("allocwatch", "closed", CLOSED);
  const publish = () => rig.setTable("policies", new Map(rows));
  publish();

  const of = (name) => records.find(({ namespace, job }) => `${namespace}/${job}` === name);
  const denial = (from, to, port, mode = "enforce") => ({
    ...{ subject: { allocation: of(to).id }, peer: of(from)?.addresses[0].ip ?? from, direction: "ingress" },
    ...{ mode, protocol: "tcp", port, packets: 3, lastSeen: new Date().toISOString() },
  });
  const denials = [
    denial("shop/mailer", "shop/db", 5432),
    denial("shop/api", "shop/cache", 6379, "audit"),
    denial("203.0.113.9", "shop/api", 22),
    ...(teams > 1 ? [denial("billing/report", "shop/db", 5432)] : []),
  ];
  await rig.enforce(1, { denials });
  await rig.settle();
  return {
    ...rig,
    of,
    write(...version: Parameters<typeof write>) {
      write(...version);
      publish();
    },
  };
}
