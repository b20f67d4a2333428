import { allContainers, type Pod, usedVolumes } from '@caulk/pod-spec';
import { PodSandboxConfig } from '@caulk/proto/cri';
import { backoffMs, messageOf, NO_DEADLINE, type Scope, ScopedMap, Wakeup } from '@caulk/scope';
import { PREDECESSOR } from '../../admission/admit.js';
import type { Reconciler } from '../../admission/reconciler.js';
import type { Refusal } from '../../admission/usage.js';
import { containerSecurity } from '../../cri/security.js';
import { ensureImageVolumes } from '../../images/volumes.js';
import { identityOf, labelOf } from '../../pod/identity.js';
import { Reader } from '../../pod/objects.js';
import { readVariables } from '../../pod/variables.js';
import { WaitingError } from '../../pod/waiting.js';
import { prepareHostPath } from '../../resources/volumes/host-path.js';
import { filesOf } from '../../resources/volumes/volume-files.js';
import { SOURCE } from '../../run/record.js';

const BACKOFF = { firstDelayMs: 100, maxDelayMs: 5_000 };
const UNDER_WAY: Refusal = {
  reason: PREDECESSOR,
  message: 'the old pod runs on while the images and inputs of the new one are checked',
};

interface Check {
  objection: Refusal | undefined;
  wasAsked: boolean;
}

/** Finds out whether a pod could start, before another is stopped for it. */
export class Preflight {
  readonly #reconciler: Reconciler;
  readonly #onVerdict: () => void;
  readonly #checks = new ScopedMap<string, Check>();

  constructor(reconciler: Reconciler, onVerdict: () => void) {
    this.#reconciler = reconciler;
    this.#onVerdict = onVerdict;
  }

  /** Undefined once the pod has passed. The first call begins the check, which repeats until then. */
  objectionTo(pod: Pod, revision: string): Refusal | undefined {
    const key = `${pod.metadata.uid} ${revision}`;
    const known = this.#checks.get(key);
    if (known) {
      known.wasAsked = true;
      return known.objection;
    }
    const check: Check = { objection: UNDER_WAY, wasAsked: true };
    const entry = this.#reconciler.context.service.scope.child('preflight', labelOf(pod));
    this.#checks.set(entry, key, check);
    entry.task('check', '', (task) => this.#repeat(task, pod, check));
    return UNDER_WAY;
  }

  endUnasked(): void {
    for (const [key, check] of this.#checks) {
      if (!check.wasAsked) this.#checks.ownerOf(key)?.end();
      check.wasAsked = false;
    }
  }

  /** `scope` keeps the images from the clean-up, so it lasts until the verdict has been used. */
  async #repeat(scope: Scope, pod: Pod, check: Check): Promise<void> {
    const changed = new Wakeup();
    // The inputs that came with the edit are offered in this same turn.
    await Promise.resolve();
    this.#reconciler.context.objects.onChange(scope, changed.notify);
    for (let failures = 1; ; failures++) {
      const failure = await whyNoStart(scope, this.#reconciler, pod);
      scope.throwIfAborted();
      check.objection = failure && {
        reason: failure.reason,
        message: `the old pod runs on: ${failure.message}`,
      };
      this.#onVerdict();
      await changed.wait(
        scope,
        failure ? (failure.retryAfterMs ?? backoffMs(BACKOFF, failures)) : NO_DEADLINE,
      );
    }
  }
}

/** It pulls the pod's images, and makes nothing else but directories that the pod would get anyway. */
export async function whyNoStart(
  life: Scope,
  reconciler: Reconciler,
  pod: Pod,
): Promise<WaitingError | undefined> {
  const { context } = reconciler;
  const { service, node, objects, images } = context;
  await using scope = life.child('attempt');
  const reader = new Reader(objects, scope, pod);
  let reason = 'FailedMount';
  try {
    for (const volume of usedVolumes(pod)) {
      await filesOf({ node, pod, reader }, volume);
      if (volume.persistentVolumeClaim) await objects.volumeClaim(scope, pod, volume.name);
      if (volume.hostPath) {
        const disk = service.env.disk.isolate(scope, `preflight ${pod.metadata.uid}`);
        await prepareHostPath(disk, service.config.hostRoot, volume.hostPath);
      }
    }
    reason = 'CreateContainerConfigError';
    const containers = allContainers(pod).map(({ container }) => container);
    for (const container of containers)
      await readVariables(reader, container, () => Promise.resolve(undefined));
    const refusal = reconciler.refusalAlone({
      pod,
      source: SOURCE.manifests,
      origin: '',
      revision: '',
    });
    if (refusal) return new WaitingError(refusal.reason, refusal.message);
    const sandboxConfig = PodSandboxConfig.fromPartial({ metadata: identityOf(pod) });
    for (const container of containers) {
      const request = { pod, container, sandboxConfig };
      await ensureImageVolumes(context, life, scope, request);
      // For `runAsNonRoot`, which depends on the image.
      containerSecurity(node, pod, container, await images.ensure(life, scope, request));
    }
    return undefined;
  } catch (error) {
    scope.throwIfAborted();
    return error instanceof WaitingError ? error : new WaitingError(reason, messageOf(error));
  }
}
