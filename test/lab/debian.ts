import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { exclusively } from "./install.ts";
import { run } from "./process.ts";
import { STORE } from "./programs.ts";

/** The address of Debian's archive in this system's own apt settings. */
async function archiveUrl() {
  const targets = () => run(["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]);
  const [url] = ((await targets()) || (await run(["apt-get", "-qq", "update"]).then(targets))).split("\n");
  if (!url) throw new Error("Debian's archive is not among apt's sources");
  return url;
}

/** Downloads packages and all that they depend on, leaving the system's own apt state alone. Gives their files. */
async function download(release: string, packages: string[], state: string) {
  for (const each of ["lists/partial", "archives/partial"]) mkdirSync(join(state, each), { recursive: true });
  const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
  writeFileSync(join(state, "sources.list"), `deb [signed-by=${keyring}] ${await archiveUrl()} ${release} main\n`);
  writeFileSync(join(state, "status"), "");
  const options = [
    `Dir::Etc::SourceList=${state}/sources.list`,
    "Dir::Etc::SourceParts=/dev/null",
    `Dir::State=${state}`,
    `Dir::State::status=${state}/status`,
    `Dir::Cache=${state}`,
    "Acquire::Languages=none",
  ].flatMap((option) => ["-o", option]);
  await run(["apt-get", "-qq", ...options, "--error-on=any", "update"]);
  await run(["apt-get", "-qq", ...options, "install", "--download-only", "--no-install-recommends", ...packages]);
  const files = readdirSync(join(state, "archives")).filter((file) => file.endsWith(".deb"));
  return files.map((file) => join(state, "archives", file));
}

/**
 * Unpacks packages of a Debian release into a directory, once, and gives it. Nothing is installed, and none of the
 * packages' scripts run: `finish` does what is needed of them.
 */
export async function unpackDebian(release: string, packages: string[], finish: (root: string) => unknown) {
  const store = join(STORE, "debian", [release, ...packages].join("_"));
  const [root, work] = [join(store, "root"), join(store, "partial")];
  await exclusively(store, async () => {
    if (existsSync(root)) return;
    console.error(`lab: unpacking ${packages.join(" ")} of Debian ${release} into ${root}`);
    rmSync(work, { recursive: true, force: true });
    const tree = join(work, "root");
    for (const merged of ["bin", "sbin", "lib", "lib64"]) {
      mkdirSync(join(tree, "usr", merged), { recursive: true });
      symlinkSync(`usr/${merged}`, join(tree, merged));
    }
    const unpack = 'for deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$0"; done';
    await run(["bash", "-o", "pipefail", "-ec", unpack, tree, ...(await download(release, packages, work))]);
    await finish(tree);
    renameSync(tree, root);
    rmSync(work, { recursive: true });
  });
  return root;
}

/** A directory that holds only one program of a Debian release, to put first on PATH. `path` is below /usr. */
export async function debianProgram(release: string, name: string, path: string) {
  // A release's programs need its own C library, and that needs its own loader.
  const wrapper = `#!/bin/sh
usr=\${0%/*}/../usr
for libraries in "$usr"/lib/*-linux-gnu; do
  exec "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$usr/${path}" "$@"
done
`;
  const root = await unpackDebian(release, [name], (tree) => {
    mkdirSync(join(tree, "path"));
    writeFileSync(join(tree, "path", basename(path)), wrapper, { mode: 0o755 });
  });
  return join(root, "path");
}
