import { LABEL } from '@caulk/cri';
import {
  containerNameOf,
  nameOf,
  type RuntimeState,
  type Sandbox,
} from '../actors/runtime/state.js';
import type { Invariant } from './invariant.js';
import { exclusiveCpusOf } from './pins-converge.js';

/** Only a start or an update can add a holder. */
export const oneHolder: Invariant = {
  name: 'one-holder',
  watch({ runtime }, fail) {
    const check = (): void => {
      const holders = new Map<string, string>();
      for (const [thing, holder] of holdings(runtime)) {
        const other = holders.get(thing) ?? holder;
        if (other !== holder) fail(`${thing} is held by ${other} and by ${holder}`);
        holders.set(thing, holder);
      }
    };
    runtime.events
      .on('sandboxStarted', check)
      .on('containerStarted', check)
      .on('containerUpdated', check);
    return {};
  },
};

function* holdings(runtime: RuntimeState): Generator<[thing: string, holder: string]> {
  const podName = ({ config }: Sandbox): string =>
    `the pod name ${config.labels[LABEL.podName] ?? ''}`;
  for (const sandbox of runtime.sandboxes.values()) {
    if (sandbox.alive) yield [podName(sandbox), nameOf(sandbox)];
    if (sandbox.ip === undefined) continue;
    for (const { hostPort } of sandbox.config.portMappings) {
      if (hostPort > 0) yield [`the host port ${hostPort}`, nameOf(sandbox)];
    }
  }
  for (const container of runtime.running) {
    const { sandbox, name, config } = container;
    yield [podName(sandbox), nameOf(sandbox)];
    yield [`${podName(sandbox)}'s container ${name}`, containerNameOf(container)];
    for (const { hostPath } of config.devices)
      yield [`the device ${hostPath}`, containerNameOf(container)];
    for (const cpu of exclusiveCpusOf(container))
      yield [`the CPU ${cpu}`, containerNameOf(container)];
  }
}
