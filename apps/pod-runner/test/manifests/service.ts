import { realEnv } from '@caulk/env/real';
import { ScopedMap } from '@caulk/scope';
import { completeConfig, createLog } from '@caulk/service';
import { tempDir } from '@caulk/tools/lab';

/** A service that hears no events. agent.lab.test.ts covers what needs a real bus. */
export function serviceWithoutBus(scope, settings = {}, stateDir = tempDir(scope)) {
  const config = completeConfig({
    nodeName: 'node',
    logLevel: 'silent',
    rootDir: stateDir,
    ...settings,
  });
  const sources = new ScopedMap();
  return {
    scope,
    env: realEnv,
    config,
    stateDir,
    bus: { subscribe: () => undefined, publish: () => undefined },
    log: createLog('pod-runner', config),
    addHealthCheck: () => undefined,
    addProblems: (owner, list) => sources.set(owner, list, undefined),
    problems: () => [...sources.keys()].flatMap((list) => list()),
  };
}
