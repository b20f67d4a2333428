import { loadCsiTypes } from '@caulk/plugin-client';
import { Checker, type Violation } from './checker.js';
import { Kernel } from './env/kernel.js';
import { type Plan, play } from './scenario.js';
import { World } from './world.js';

export interface Options extends Plan {
  /** Whether the node is in a cluster. By default that of an even seed is. */
  cluster?: boolean | undefined;
  /** Traces every call, message and file operation too. */
  verbose?: boolean | undefined;
}

export interface Outcome {
  violation: Violation | undefined;
  trace: string[];
  simulatedMs: number;
  steps: number;
  slowestConvergenceMs: number;
}

/** The same seed and options, on the same code, give the same trace. Run one at a time. */
export async function simulate(seed: number, options: Options = {}): Promise<Outcome> {
  // An import would end at another step in each run.
  await loadCsiTypes();
  const kernel = new Kernel(seed, options.verbose);
  const { scheduler, trace } = kernel;
  const inCluster = options.cluster ?? seed % 2 === 0;
  const world = new World(kernel, inCluster, !inCluster && seed % 3 === 0);
  const checker = new Checker(world);
  const scenario = world.scope.task('scenario', '', () => play(world, checker, options));
  const onRejection = (error: unknown): boolean =>
    kernel.events.emit('uncaught', 'a promise', error);
  process.on('unhandledRejection', onRejection);
  try {
    await scheduler.run(() => {
      checker.afterStep();
      return !checker.violation && !scenario.aborted;
    });
  } catch (error) {
    kernel.events.emit('uncaught', 'a step', error);
  } finally {
    process.off('unhandledRejection', onRejection);
  }
  return {
    violation: checker.violation,
    trace: trace.lines,
    simulatedMs: scheduler.now,
    steps: scheduler.steps,
    slowestConvergenceMs: checker.slowestMs,
  };
}
