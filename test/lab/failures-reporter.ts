import { relative } from "node:path";

/** Ends the output with one short line for each failure. Of a CI's log, people often get only the end. */
export default class FailuresReporter {
  onTestRunEnd(modules) {
    for (const module of modules) {
      const suites = [module, ...module.children.allSuites()].map((suite) => [suite.fullName, suite.errors()]);
      const tests = [...module.children.allTests("failed")].map((test) => [test.fullName, test.result().errors]);
      for (const [name = "", [error]] of [...suites, ...tests].filter(([, errors]) => errors.length > 0)) {
        const at = error.stacks?.find(({ file }) => file === module.moduleId)?.line ?? 1;
        // A wait's own message begins with the source of its condition.
        const reason = (error.cause?.message ?? error.message).replace(/\s+/g, " ").slice(0, 400);
        console.log(`Failed: ${relative(".", module.moduleId)}:${at} ${name}: ${reason}`);
      }
    }
  }
}
