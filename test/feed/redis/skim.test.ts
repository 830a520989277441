import fc from "fast-check";
import { expect, test } from "vitest";
import { onlyMentioning } from "../../../src/feed/redis/skim.ts";
import { batch, record } from "../../model/samples.ts";

/** Rich in what the skimming looks for. A job's author chooses names, tags and the keys and values of meta. */
const awkward = fc.string({
  unit: fc.constantFrom(',{"type":"added","id":"', '"events":[', "]}", "type", "id", "events", ...'"\\,{é🙂\na'),
  maxLength: 4,
});
const fields = fc.record({
  job: awkward,
  meta: fc.dictionary(awkward, awkward, { noNullPrototype: true }),
  services: fc.array(fc.record({ name: awkward, tags: fc.array(awkward) })),
});

test("skimming a batch keeps, as JSON.parse gives them, its head and every event that has one of the texts", () => {
  const property = fc.property(fc.array(fields), fc.array(awkward), fc.nat(), (all, others, n) => {
    const json = JSON.stringify(batch(1, ...all.map((each, id) => [null, record(`id-${id}`, each)])));
    const texts = [...others, ...all.slice(n % (all.length + 1)).map(({ job }) => job)];
    const { events, ...head } = JSON.parse(json);
    const { events: kept, ...keptHead } = JSON.parse(onlyMentioning(json, texts));
    const keptIds = kept.map(({ id }) => id);
    const mentions = ({ after }) =>
      [after.job, ...after.services.map(({ name }) => name)].some((name) => texts.includes(name));
    expect(keptHead).toEqual(head);
    expect(kept).toEqual(events.filter((event) => mentions(event) || keptIds.includes(event.id)));
  });
  fc.assert(property, { seed: 4656, numRuns: 500 });
});

test("and leaves out the others", () => {
  const json = JSON.stringify(batch(1, ...["first", "second"].map((job) => [null, record(job, { job })])));
  expect(JSON.parse(onlyMentioning(json, ["second"])).events.map(({ id }) => id)).toEqual(["second"]);
});
