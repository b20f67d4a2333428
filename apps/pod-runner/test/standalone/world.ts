import { formatDiagnostic, readStandaloneManifest } from '@caulk/pod-spec';
import { planWorkload } from '../../src/sources/standalone/app/workloads/index.js';
import { makePod } from '../../src/sources/standalone/app/workloads/make.js';
import { revisionIn } from '../../src/sources/standalone/app/workloads/observe.js';

export const START = Date.parse('2027-01-01T00:00:10Z');
const CONFIG = { agentId: 'agent', nodeName: 'node' };

export async function objectsOf(...objects) {
  const read = await readStandaloneManifest(JSON.stringify(objects), {
    file: 'f',
    nodeName: 'node',
    seenAt: new Date(0),
  });
  if (read.objects.length === 0) throw new Error(read.diagnostics.map(formatDiagnostic).join('\n'));
  return read.objects;
}

export const template = (image, spec = {}) => ({
  metadata: { labels: { app: 'a' } },
  spec: { containers: [{ name: 'c', image }], ...spec },
});
export const imageOf = ({ pod }) => pod.spec.containers[0].image;

/**
 * One workload, whose pods do as their image says: `missing` never starts, `crash` is ready for a
 * second now and then, `ok` and `fail` end after 5 s, and any other is ready after 2 s.
 */
export class World {
  now = START;
  record = { origin: 'f', createdAt: START, generation: 1, digest: '' };
  pods = [];
  /** Those that were given up, with the time at which each is gone. */
  leaving = [];
  made = [];
  plan;
  #workload;

  async apply(kind, spec) {
    const isJob = kind.endsWith('Job');
    const object = {
      apiVersion: isJob ? 'batch/v1' : 'apps/v1',
      kind,
      metadata: { name: 'a' },
      spec: { ...(!isJob && { selector: { matchLabels: { app: 'a' } } }), ...spec },
    };
    [this.#workload] = await objectsOf(object);
    return this;
  }

  get live() {
    return this.pods.filter(({ stop }) => !stop);
  }

  /** How many pods would answer a request. */
  get serving() {
    return this.live.filter(
      (each) => imageOf(each).startsWith('good') && this.#observe(each).readySince !== undefined,
    ).length;
  }

  run(seconds, afterEach = () => undefined) {
    for (let left = seconds; left > 0; left--) {
      this.step();
      afterEach(this);
      this.now += 1000;
    }
    return this;
  }

  step() {
    const { now, record } = this;
    this.leaving = this.leaving.filter(({ goneAt }) => goneAt > now);
    this.plan = planWorkload(this.#workload, {
      now,
      record,
      pods: this.pods.map((each) => this.#observe(each)),
      isLeaving: this.leaving.length > 0,
      make: (recipe) => makePod(CONFIG, this.#workload, record, recipe, now),
      couldStart: (pod) => imageOf({ pod }) !== 'missing',
    });
    // As after a restart of the agent.
    this.record = JSON.parse(JSON.stringify(this.plan.record));
    const known = (pod) => this.pods.find((each) => each.pod === pod);
    const next = this.plan.pods.map(({ pod, stop }) => ({
      pod,
      stop,
      at: known(pod)?.at ?? now,
      stoppedAt: known(pod)?.stoppedAt ?? (stop && now),
    }));
    const goes = ({ pod }) => !next.some((each) => each.pod === pod && !each.stop);
    this.leaving.push(
      ...this.live
        .filter((each) => goes(each) && !this.#observe(each).end)
        .map((each) => ({ ...each, goneAt: now + 2000 })),
    );
    this.made.push(...next.filter(({ pod }) => !known(pod)));
    this.pods = next;
  }

  #observe({ pod, stop, at, stoppedAt }) {
    const [image, age] = [imageOf({ pod }), this.now - at];
    const known = {
      pod,
      stop,
      revision: revisionIn(pod),
      hasRun: true,
      hasBegun: image !== 'missing',
      failures: 0,
    };
    if (['ok', 'fail'].includes(image) && age >= 5000)
      return { ...known, end: { at: at + 5000, succeeded: image === 'ok' } };
    if (stop) return { ...known, end: { at: stoppedAt, succeeded: false } };
    if (image === 'crash')
      return {
        ...known,
        failures: Math.floor(age / 4000),
        readySince: age % 4000 === 1000 ? this.now : undefined,
      };
    return { ...known, readySince: image !== 'missing' && age >= 2000 ? at + 2000 : undefined };
  }
}
