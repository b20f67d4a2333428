import { LABEL, Runtime, runOf, unlessGone } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { CONFIG_ANNOTATION, DEFAULT_GRACE_SECONDS, hasKubeletUid } from '@caulk/pod-spec';
import { ContainerFilter, type PodSandbox, PodSandboxState } from '@caulk/proto/cri';
import type { Scope } from '@caulk/scope';
import type { Config } from '@caulk/service';

const GRACE_ANNOTATION = 'io.kubernetes.pod.terminationGracePeriod';
const LIST_TIMEOUT_MS = 30_000;

export function nameOf({ metadata }: PodSandbox): string {
  return `${metadata?.namespace ?? ''}/${metadata?.name ?? ''}`;
}

/** The sandboxes of the static pods that are up, by who made them. */
export async function listStatic(
  parent: Scope,
  config: Config,
): Promise<{ ofKubelet: PodSandbox[]; unknownToKubelet: PodSandbox[] }> {
  await using scope = parent.child('list-sandboxes');
  const options = { signal: scope.signal, timeoutMs: LIST_TIMEOUT_MS };
  const runtime = new Runtime(scope, realEnv, config);
  const { items } = await runtime.call('listPodSandbox', { filter: undefined }, options);
  const up = items.filter(
    ({ state, annotations }) =>
      state === PodSandboxState.SANDBOX_READY && annotations[CONFIG_ANNOTATION.source] === 'file',
  );
  return {
    ofKubelet: up.filter(({ labels }) => !(LABEL.agent in labels)),
    unknownToKubelet: up.filter(
      ({ labels, annotations }) =>
        runOf(config.agentId, labels) !== undefined &&
        !hasKubeletUid({ metadata: { annotations } }),
    ),
  };
}

/** For what an agent that has failed could not stop itself. It runs no preStop hooks. */
export async function stopSandboxes(
  parent: Scope,
  config: Config,
  sandboxes: PodSandbox[],
): Promise<void> {
  await using scope = parent.child('stop-sandboxes');
  const { signal } = scope;
  const runtime = new Runtime(scope, realEnv, config);
  const stop = async ({ id: podSandboxId }: PodSandbox): Promise<void> => {
    const filter = ContainerFilter.fromPartial({ podSandboxId });
    const { containers } = await runtime.call('listContainers', { filter }, { signal });
    await Promise.all(
      containers.map(({ id: containerId, annotations }) => {
        const seconds =
          Number.parseInt(annotations[GRACE_ANNOTATION] ?? '') || DEFAULT_GRACE_SECONDS;
        const options = { signal, timeoutMs: seconds * 1000 + config.runtimeRequestTimeoutMs };
        return unlessGone(
          runtime.call('stopContainer', { containerId, timeout: BigInt(seconds) }, options),
        );
      }),
    );
    await unlessGone(runtime.call('stopPodSandbox', { podSandboxId }, { signal }));
  };
  await Promise.all(sandboxes.map(stop));
}
