import { heldForRun, OVERDUE_MS, terminate, terminationsSnapshot } from '@caulk/contracts';
import { Runtime } from '@caulk/cri';
import type { Env } from '@caulk/env';
import { type Scope, ScopedMap } from '@caulk/scope';
import { type Config, Gauge, type Service, startService } from '@caulk/service';
import type { StopContext } from './container-stop.js';
import { Journal } from './journal.js';
import { keyOf, readRecords, recordFile, type TerminationRecord } from './record.js';
import { Termination } from './termination.js';

const ANSWER_WITHIN_MS = 1_000;
/** Lets the steps of one stop share a hint. */
const HINT_DELAY_MS = 250;

export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'pod-killer', config, env, setUp);
}

async function setUp(service: Service): Promise<void> {
  const { scope, env, bus, log } = service;
  const records = await readRecords(service, (error) => log.error(error.message));
  const { changed } = bus.share(
    scope,
    terminationsSnapshot,
    () => ({ terminations: [...terminations.values()].map(({ view }) => view) }),
    { hintDelayMs: () => HINT_DELAY_MS },
  );
  const terminations: ScopedMap<string, Termination> = new ScopedMap(changed);
  const context: StopContext = {
    service,
    runtime: new Runtime(scope, env, service.config),
    changed,
    hookedElsewhere: (asker, containerId) =>
      [...terminations.values()].some(
        ({ journal }) => journal !== asker && journal.hookOf(containerId) !== undefined,
      ),
  };

  const begin = (record: TerminationRecord): void => {
    const { run, pod, target } = record.request;
    const key = keyOf(target);
    const work = (task: Scope): Promise<void> => {
      const journal = new Journal(task, recordFile(service, key), record, service);
      const termination = new Termination(context, journal);
      // The task owns the entry, so that no path can leave a mark with nobody working on it.
      terminations.set(task, key, termination);
      return termination.run(task);
    };
    scope.task('termination', `${pod.namespace}/${pod.name}`, work, { heldFor: heldForRun(run) });
  };
  records.forEach(begin);

  bus.handle(scope, terminate, async (request, call) => {
    const key = keyOf(request.target);
    const underWay = terminations.get(key);
    if (!underWay) begin({ request, hooks: {}, signals: {}, untold: true });
    const termination = terminations.get(key);
    if (!termination) throw scope.reason;
    await underWay?.journal.tighten(request);
    const done = await termination.finishes(call, ANSWER_WITHIN_MS);
    const { waitingFor, deadline } = termination.view;
    return { done, waitingFor, deadline };
  });

  service.addProblems(scope, () => [...terminations.values()].flatMap(problemsOf));
  new Gauge({
    name: 'caulk_terminations',
    help: 'Stops of sandboxes and containers that are under way.',
    registers: [service.metrics],
    collect() {
      this.set(terminations.size);
    },
  });
}

function problemsOf({ journal, view: { pod, deadline, waitingFor } }: Termination): string[] {
  const problems = journal.problem === undefined ? [] : [journal.problem];
  if (journal.now() - deadline > OVERDUE_MS) {
    problems.push(
      `pod ${pod.namespace}/${pod.name} is past its deadline and waits for ${waitingFor.join(', ')}: see the runtime's log`,
    );
  }
  return problems;
}
