import { readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { task } from "../lab/jobs.ts";
import { REPO } from "../lab/programs.ts";

/** The job of docs/health.md. Each instance answers with its ID, and is healthy while it has that page. */
export async function shopJob(nomad, { id = "shop", version = 0, group = {} } = {}) {
  const [, hcl] = /```hcl\n(.*?)```/s.exec(readFileSync(join(REPO, "docs/health.md"), "utf8"));
  const job = await nomad.parse(hcl);
  const [web] = job.TaskGroups;
  const Tasks = web.Tasks.map(({ Driver, Config }) => task(Driver, Config, { Env: { VERSION: String(version) } }));
  return { ...job, ID: id, Name: id, TaskGroups: [{ ...web, Tasks, ...group }] };
}

/** Takes an instance's page away, so that its check fails. Gives the function that puts it back. */
export function breakPage(node, allocationId: string) {
  const page = join(node.dataDir, "alloc", allocationId, "main/local/index.html");
  renameSync(page, `${page}.away`);
  return () => renameSync(`${page}.away`, page);
}
