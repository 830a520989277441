// npm run test:policies -- [--seed N] [--sets N]
import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";
import { openLab } from "../lab/lab.ts";
import { missing } from "../lab/programs.ts";
import { describeWrong, startTrials } from "./trial.ts";

/** Each takes a while to make smaller, and one fault shows in many sets. */
const MOST_FAILURES = 3;

const { values } = parseArgs({ options: { seed: { type: "string" }, sets: { type: "string", default: "200" } } });
const [first, sets] = [Number(values.seed ?? randomInt(1e6)), Number(values.sets)];
if (!Number.isInteger(first) || !Number.isInteger(sets) || sets < 1)
  throw new Error("--seed and --sets take whole numbers");
const absent = await missing("nomad", "cni", "containers", "nft");
if (absent.length > 0) throw new Error(`The policy run needs ${absent.join(", and ")}`);

const seconds = () => Math.round(performance.now() / 1000);
const total = { sets: 0, policies: 0, pass: 0, drop: 0, either: 0, untold: 0, wrong: 0, failures: 0 };
console.log(`${sets} sets, from seed ${first}`);
const lab = await openLab();
try {
  const trials = await startTrials(lab);
  for (let seed = first; seed < first + sets && total.failures < MOST_FAILURES; seed++) {
    const policies = trials.setOf(seed);
    const { verdicts, wrong, untold } = await trials.attempt(policies);
    total.policies += policies.length;
    total.untold += untold;
    total.wrong += wrong.length;
    for (const verdict of verdicts) total[verdict]++;
    if (++total.sets % 10 === 0) console.log(`${seconds()} s: ${total.sets} sets`);
    if (wrong.length === 0) continue;
    total.failures++;
    console.log(
      [`Seed ${seed}: ${wrong.length} wrong verdicts`, ...wrong.slice(0, 10).map(describeWrong)].join("\n  "),
    );
    const [again] = (await trials.attempt(policies)).wrong;
    if (again) console.log(`This much of the set is enough: ${JSON.stringify(await trials.shrink(policies, again))}`);
    else console.log(`They were right at a second try, so the change from seed ${seed - 1} came late.`);
  }
} finally {
  await lab.close();
}
console.log(
  `${seconds()} s, ${total.sets} sets, ${total.policies} policies. Of the probes, ${total.pass} had to pass,`,
  `${total.drop} had to be dropped, and ${total.either} could do either. Explain could not tell for ${total.untold}.`,
  `${total.wrong} wrong verdicts.`,
);
if (total.wrong > 0) process.exitCode = 1;
