import { ScopedMap } from '@caulk/scope';
import { completeConfig, createLog } from '@caulk/service';
import { tempDir } from '@caulk/tools/lab';

/** A service without a bus, which manifests, images and logs do not use. */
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
    config,
    stateDir,
    log: createLog('pod-runner', config),
    addProblems: (owner, list) => sources.set(owner, list, undefined),
    problems: () => [...sources.keys()].flatMap((list) => list()),
  };
}
