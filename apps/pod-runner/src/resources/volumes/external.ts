import { BusError } from '@caulk/bus';
import { type MountedVolume, mountVolumes, type PodVolume, unmountVolumes } from '@caulk/contracts';
import { type Pod, usedVolumes, type Volume } from '@caulk/pod-spec';
import { messageOf, type Scope, Wakeup } from '@caulk/scope';
import { isRunning } from '@caulk/service';
import { identityOf } from '../../pod/identity.js';
import { PodPaths } from '../../pod/paths.js';
import { WaitingError } from '../../pod/waiting.js';
import type { PodRun, ResourceContext } from '../resource.js';
import { inlineVolume, isExternal, modeMismatch } from './external-sources.js';
import { hasManagedVolumes } from './places.js';

/** volume-manager answers within 10 s, and may first have to start. */
const REQUEST_TIMEOUT_MS = 30_000;
/** It holds each request until there is news, so the next can follow at once. */
const ASK_AGAIN_MS = 100;
const SYNC_PERIOD_MS = 60_000;
const SYNC_RETRY_MS = 5_000;

/** A volume that is not the pod's own, as the pod has it. */
export type External = PodVolume & { mounted?: MountedVolume | undefined };

/** Claims, CSI and NFS volumes. volume-manager mounts them, but for a hostPath, which needs no mount. */
export class ExternalVolumes {
  readonly #context: ResourceContext;
  /** By UID, until the release: the last full answer, which outlasts the API server. */
  readonly #mounted = new Map<string, { run: number; external: External[] }>();

  constructor(context: ResourceContext) {
    this.#context = context;
  }

  /** Resolves once all are mounted. `trusting` takes an earlier answer for that. */
  async mount(scope: Scope, run: PodRun, trusting = false): Promise<External[]> {
    const known = this.#known(run);
    if (known && trusting) return known;
    // A container's restart does not wait for an API server that is away.
    return this.#mount(scope, run, (run.readySandbox && known) || (await this.#read(scope, run)));
  }

  /** By the pod and its claims as they are now. */
  async mountAnew(scope: Scope, run: PodRun): Promise<External[]> {
    return this.#mount(scope, run, await this.#read(scope, run));
  }

  /** As the kubelet's sync of a pod, for tokens and sizes, and for a volume-manager that restarts. */
  async keepMounted(scope: Scope, run: PodRun): Promise<void> {
    const { bus, log } = this.#context.service;
    if (!usedVolumes(run.pod).some(isExternal)) return;
    const returned = new Wakeup();
    bus.onReturn(scope, mountVolumes.owner, returned.notify);
    for (let waitMs = run.readySandbox ? 0 : SYNC_PERIOD_MS; ;) {
      await returned.wait(scope, waitMs);
      waitMs = SYNC_PERIOD_MS;
      if (!run.readySandbox) continue;
      try {
        await this.mountAnew(scope, run);
      } catch (error) {
        scope.throwIfAborted();
        log.debug({ run: run.run }, `its volumes are not confirmed: ${messageOf(error)}`);
        waitMs = SYNC_RETRY_MS;
      }
    }
  }

  /** A pod that never had one does not need volume-manager. */
  async unmount(scope: Scope, uid: string, pod: Pod | undefined): Promise<void> {
    const { bus, env, config } = this.#context.service;
    this.#mounted.delete(uid);
    // A mount may be under way with nothing on disk yet. Silence does not say that it has ended.
    const mayBeAtWork =
      pod &&
      usedVolumes(pod).some(isExternal) &&
      (await isRunning(scope, env, config.rootDir, unmountVolumes.owner));
    if (!mayBeAtWork && !(await hasManagedVolumes(env.disk, new PodPaths(config, uid)))) return;
    const options = { signal: scope.signal, timeoutMs: REQUEST_TIMEOUT_MS };
    const { waitingFor } = await bus
      .request(unmountVolumes, { podUid: uid }, options)
      .catch((error: unknown) => {
        throw explained(error);
      });
    if (waitingFor.length > 0) throw new Error(waitingFor.join('; '));
  }

  #known({ run, pod }: PodRun): External[] | undefined {
    const known = this.#mounted.get(pod.metadata.uid);
    return known?.run === run ? known.external : undefined;
  }

  /** Afresh if it can be, for a claim's size and status. */
  async #read(scope: Scope, run: PodRun): Promise<External[]> {
    const volumes = usedVolumes(run.pod).filter(isExternal);
    const results = await Promise.allSettled(
      volumes.map((volume) => this.#resolve(scope, run.pod, volume)),
    );
    const failures = results.flatMap((result, at) =>
      result.status === 'rejected'
        ? `volume "${volumes[at]?.name ?? ''}": ${messageOf(result.reason)}`
        : [],
    );
    if (failures.length === 0)
      return results.flatMap((result) => ('value' in result ? result.value : []));
    const known = this.#known(run);
    if (known) return known;
    throw new WaitingError('FailedMount', failures.join('; '));
  }

  async #resolve(scope: Scope, pod: Pod, volume: Volume): Promise<External> {
    const { name, persistentVolumeClaim, csi, nfs } = volume;
    const inline = inlineVolume(pod, volume);
    const found = inline
      ? { volume: inline }
      : await this.#context.objects.volumeClaim(scope, pod, name);
    const mismatch = modeMismatch(pod, name, found.volume);
    if (mismatch) throw new Error(mismatch);
    return { name, readOnly: (persistentVolumeClaim ?? csi ?? nfs)?.readOnly ?? false, ...found };
  }

  async #mount(scope: Scope, run: PodRun, all: External[]): Promise<External[]> {
    const volumes = all.filter(({ volume }) => volume.source.kind !== 'hostPath');
    const places = volumes.length > 0 ? await this.#ask(scope, run, volumes) : [];
    const external = all.map((each) => ({
      ...each,
      mounted: places.find(({ name }) => name === each.name),
    }));
    scope.throwIfAborted();
    if (all.length > 0) this.#mounted.set(run.pod.metadata.uid, { run: run.run, external });
    return external;
  }

  async #ask(
    scope: Scope,
    { run, pod, readySandbox, containers }: PodRun,
    volumes: PodVolume[],
  ): Promise<MountedVolume[]> {
    const {
      serviceAccountName = 'default',
      securityContext: { fsGroup, fsGroupChangePolicy } = {},
    } = pod.spec;
    const request = {
      run,
      pod: identityOf(pod),
      serviceAccountName,
      fsGroup,
      fsGroupChangePolicy,
      // Containers outlive a sandbox that dies, until they are stopped.
      running: !!readySandbox || containers.some(({ state }) => state === 'running'),
      volumes,
    };
    scope.throwIfAborted();
    const reply = await this.#context.service.bus
      .request(mountVolumes, request, { signal: scope.signal, timeoutMs: REQUEST_TIMEOUT_MS })
      .catch((error: unknown) => {
        throw new WaitingError('FailedMount', messageOf(explained(error)));
      });
    if (reply.outcome === 'mounted') return reply.volumes;
    throw new WaitingError(reply.reason, reply.message, ASK_AGAIN_MS);
  }
}

function explained(error: unknown): unknown {
  return error instanceof BusError && error.code === 'unavailable'
    ? new Error(
        `${messageOf(error)}: the pod's volumes need it: use \`caulk run volume-manager\`, or Compose's profile \`volumes\``,
      )
    : error;
}
