import { join } from 'node:path';
import { BusError } from '@caulk/bus';
import {
  CLAIMS_CHECKPOINT,
  prepareClaims,
  type PrepareClaimsRequest,
  type PreparedDevice,
  unprepareClaims,
} from '@caulk/contracts';
import { hasCode } from '@caulk/env';
import { allContainers, type Container, type Pod } from '@caulk/pod-spec';
import { messageOf, retry, type Scope, Wakeup } from '@caulk/scope';
import { claimNameOf, selectedBy } from '../pod/claims.js';
import { identityOf, labelOf } from '../pod/identity.js';
import { DeviceWait, WaitingError } from '../pod/waiting.js';
import { askWhyNoCdi } from '../runtime/features.js';
import type { PodResource, PodRun, ResourceContext } from './resource.js';

const REASON = 'FailedPrepareDynamicResources';
/** device-manager answers sooner than these, with what it waits for. */
const PREPARE_TIMEOUT_MS = 25_000;
const UNPREPARE_TIMEOUT_MS = 15_000;
const CONFIRM_MS = 60_000;
const CONFIRM_BACKOFF = { firstDelayMs: 200, maxDelayMs: 10_000 };

/** By the ResourceClaim's name. */
type Prepared = Map<string, PreparedDevice[]>;

/** device-manager has the DRA drivers prepare them, and sweeps those of pods that have vanished. */
export function claims({ service, runtime }: ResourceContext): PodResource {
  const { bus, config, env, log } = service;

  const ask = async ({ signal }: Scope, run: PodRun, running: boolean): Promise<Prepared> => {
    const request = { run: run.run, pod: identityOf(run.pod), running, claims: claimsOf(run.pod) };
    if (request.claims.length === 0) return new Map();
    const reply = await bus
      .request(prepareClaims, request, { signal, timeoutMs: PREPARE_TIMEOUT_MS })
      .catch((error: unknown) => {
        if (!(error instanceof BusError)) throw error;
        throw new DeviceWait(REASON, `cannot ask for the pod's claims: ${error.message}`);
      });
    if (reply.outcome === 'waiting') throw new DeviceWait(REASON, reply.message);
    return new Map(reply.claims.map(({ name, devices }) => [name, devices]));
  };

  /** A runtime with no CDI would start the container without its devices, and say nothing. */
  const requireCdi = async (scope: Scope, ids: string[]): Promise<void> => {
    const why = ids.length > 0 && (await askWhyNoCdi(scope, runtime));
    if (why) throw new WaitingError(REASON, `cannot add ${[...new Set(ids)].join(', ')}: ${why}`);
  };

  const isInCheckpoint = async (uid: string): Promise<boolean> => {
    if (config.kubeconfig === undefined) return false;
    const checkpoint = await env.disk
      .read(join(config.rootDir, CLAIMS_CHECKPOINT))
      .catch((error: unknown) => {
        if (!hasCode(error, 'EISDIR')) throw error;
      });
    return checkpoint?.includes(uid) ?? false;
  };

  return {
    reason: REASON,

    async prepare(scope, run) {
      // `maintain` sees to a running pod, whose other resources must not wait for a driver.
      if (run.readySandbox || !run.pod.spec.resourceClaims?.length) return;
      const prepared = await ask(scope, run, false);
      const containers = allContainers(run.pod);
      const ids = containers.flatMap(({ container }) => cdiIdsOf(run.pod, container, prepared));
      await requireCdi(scope, ids);
    },

    async forContainer(scope, run, { container }) {
      if (!container.resources?.claims?.length) return {};
      const cdiDevices = cdiIdsOf(run.pod, container, await ask(scope, run, true));
      await requireCdi(scope, cdiDevices);
      return { cdiDevices };
    },

    /** No driver is called unless device-manager has lost the checkpoint. */
    async maintain(scope, run) {
      if (!run.pod.spec.resourceClaims?.length) return;
      const wakeup = new Wakeup();
      bus.onReturn(scope, prepareClaims.owner, wakeup.notify);
      for (;;) {
        await run.until(scope, () => run.readySandbox);
        let said = false;
        const onFailure = (error: unknown, delayMs: number): void => {
          if (said || delayMs < CONFIRM_BACKOFF.maxDelayMs) return;
          said = true;
          const message = `it runs on, but its claims are not confirmed: ${messageOf(error)}. Still trying`;
          log.warn({ pod: labelOf(run.pod) }, message);
        };
        await retry(
          scope,
          { ...CONFIRM_BACKOFF, wakeup, onFailure },
          async (attempt) => run.readySandbox && ask(attempt, run, true),
        );
        await wakeup.wait(scope, CONFIRM_MS);
      }
    },

    /** A pod with no claim can end while device-manager is away. */
    async release({ signal }, podUid, _kept, pod) {
      if (!pod?.spec.resourceClaims?.length && !(await isInCheckpoint(podUid))) return;
      const options = { signal, timeoutMs: UNPREPARE_TIMEOUT_MS };
      const { waitingFor } = await bus.request(unprepareClaims, { podUid }, options);
      if (waitingFor.length > 0) throw new Error(waitingFor.join('; '));
    },

    holders: () => Promise.resolve([]),
  };
}

/** Each claim once, even one that no container uses. Throws while one has no name yet. */
function claimsOf(pod: Pod): PrepareClaimsRequest['claims'] {
  const byName = new Map<string, PrepareClaimsRequest['claims'][number]>();
  for (const entry of pod.spec.resourceClaims ?? []) {
    const name = claimNameOf(pod, entry.name);
    if (name === null) continue;
    if (name === undefined) {
      throw new WaitingError(REASON, `the ResourceClaim for "${entry.name}" is not created yet`);
    }
    const claim = byName.get(name) ?? { name, generated: false, containers: [] };
    byName.set(name, claim);
    claim.generated ||= !entry.resourceClaimName;
    for (const { container } of allContainers(pod)) {
      if (container.resources?.claims?.some((each) => each.name === entry.name)) {
        claim.containers.push(container.name);
      }
    }
  }
  return [...byName.values()];
}

function cdiIdsOf(pod: Pod, container: Container, prepared: Prepared): string[] {
  const devices = (container.resources?.claims ?? []).flatMap((entry) =>
    selectedBy(entry, prepared.get(claimNameOf(pod, entry.name) ?? '') ?? []),
  );
  return [...new Set(devices.flatMap(({ cdiDevices }) => cdiDevices))];
}
