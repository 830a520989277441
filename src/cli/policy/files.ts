import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { extname, join, parse } from "node:path";
import { text as readText } from "node:stream/consumers";
import { type Command, InvalidArgumentError, type Option } from "commander";
import { MAX_NAME_CHARACTERS } from "../../controller/variables/items.ts";
import { compareText } from "../../model/record.ts";
import { isNamespaceName, type PolicyName, policyKey, VARIABLE_PREFIX } from "../../policy/policy.ts";
import { withPlainLines } from "../../policy/yaml.ts";
import { ConfigError, describeError } from "../../util/errors.ts";
import { flag } from "../flags.ts";
import { namespaceFlag } from "./flags.ts";

// Policies as people keep them: in files, or in a directory of NAMESPACE/NAME.yaml.

/** Nomad allows a Variable's whole path 128 characters. */
const MAX_NAME_LENGTH = 128 - VARIABLE_PREFIX.length;
const POLICY_FILE = /\.(ya?ml|json)$/i;

export interface FileFlags {
  namespace: string;
  name?: string;
  owner?: string;
}

export interface PolicyFile extends PolicyName {
  file: string;
  text: string;
  /** Of its directory; null for a file that was named by itself. */
  owner: string | null;
}

export interface PolicyFiles {
  files: PolicyFile[];
  /** Of the directories, also of the empty ones. */
  owners: string[];
  /** The directories that hold no policy. */
  empty: string[];
}

export function addFileArguments(command: Command): Command {
  return command
    .argument("<path...>", "a policy in YAML or JSON, a directory of NAMESPACE/NAME.yaml, or - for standard input")
    .option("--name <name>", "the name of a single policy (default: its file's, without the extension)")
    .addOption(namespaceFlag("of a file that is named by itself; for a cluster policy, the operator's"));
}

export function ownerFlag(): Option {
  return flag("--owner <name>", "whose the directory's policies are (default: its absolute path)").argParser(shortText);
}

export function shortText(text: string): string {
  if (text !== "" && text.length <= MAX_NAME_CHARACTERS) return text;
  throw new InvalidArgumentError(`Give from 1 to ${MAX_NAME_CHARACTERS} characters.`);
}

export function checkedName(name: string, fix: string): string {
  if (/^[\w~-]+(\/[\w~-]+)*$/.test(name) && name.length <= MAX_NAME_LENGTH) return name;
  throw new ConfigError(
    `"${name}" cannot name a policy, which takes up to ${MAX_NAME_LENGTH} letters, digits, - and _${fix}`,
  );
}

/** Reads what a command with `addFileArguments` was given. */
export async function readPolicies(command: Command): Promise<PolicyFiles> {
  const [paths, flags] = [command.args, command.opts<FileFlags>()];
  const found: PolicyFiles = { files: [], owners: [], empty: [] };
  try {
    for (const path of paths) {
      const isDirectory = path !== "-" && (await stat(path)).isDirectory();
      if (flags.name !== undefined && (isDirectory || paths.length > 1)) {
        throw new ConfigError("--name is for a single file: the policies of a directory are named by their files");
      }
      if (!isDirectory) {
        found.files.push(await readOne(path, flags));
        continue;
      }
      const owner = flags.owner ?? (await realpath(path)).slice(-MAX_NAME_CHARACTERS);
      const files = await readDirectory(path, owner);
      found.files = found.files.concat(files);
      found.owners.push(owner);
      if (files.length === 0) found.empty.push(path);
    }
  } catch (error) {
    throw error instanceof ConfigError ? error : new ConfigError(`cannot read the policy: ${describeError(error)}`);
  }
  // Whoever writes `--namespace shop --prune` expects the other namespaces to be left alone.
  if (found.owners.length === paths.length && command.getOptionValueSource("namespace") === "cli") {
    throw new ConfigError("--namespace is for single files: a directory has a directory for each namespace");
  }
  const byKey = new Map<string, string>();
  for (const each of found.files) {
    const first = byKey.get(policyKey(each));
    if (first !== undefined) throw new ConfigError(`${first} and ${each.file} are both ${policyKey(each)}: keep one`);
    byKey.set(policyKey(each), each.file);
  }
  return found;
}

/** A wrong path, or a checkout that has failed, looks like a directory from which every policy was taken. */
export function refuseEmpty({ empty: [path] }: PolicyFiles, advice = ""): void {
  if (path !== undefined) throw new ConfigError(`${path} has no policies, which are NAMESPACE/NAME.yaml${advice}`);
}

async function readOne(file: string, { namespace, name }: FileFlags): Promise<PolicyFile> {
  if (file === "-" && name === undefined) throw new ConfigError("a policy from standard input needs --name");
  const checked = checkedName(name ?? parse(file).name, ": choose one with --name");
  const text = await (file === "-" ? readText(process.stdin) : readFile(file, "utf8"));
  return { namespace, name: checked, file, text: withPlainLines(text), owner: null };
}

async function readDirectory(directory: string, owner: string): Promise<PolicyFile[]> {
  const files: PolicyFile[] = [];
  for await (const parts of policyPaths(directory, [])) {
    const [namespace = "", ...rest] = parts;
    const file = join(directory, ...parts);
    if (rest.length === 0) {
      const fix = `move it to ${join(directory, "NAMESPACE", namespace)}, or name the files themselves, with --namespace`;
      throw new ConfigError(`${file} is in no namespace's directory: ${fix}`);
    }
    if (!isNamespaceName(namespace)) throw new ConfigError(`${file}: no namespace can be called "${namespace}"`);
    const name = checkedName(rest.join("/").slice(0, -extname(file).length), `: rename ${file}`);
    files.push({ namespace, name, file, text: withPlainLines(await readFile(file, "utf8")), owner });
  }
  return files;
}

/** Hidden files and directories are passed over, and so is any file that is not YAML or JSON. Links are followed. */
async function* policyPaths(root: string, parts: string[]): AsyncGenerator<string[]> {
  for (const name of (await readdir(join(root, ...parts))).sort(compareText)) {
    if (name.startsWith(".")) continue;
    if ((await stat(join(root, ...parts, name))).isDirectory()) yield* policyPaths(root, [...parts, name]);
    else if (POLICY_FILE.test(name)) yield [...parts, name];
  }
}
