import { socketsSnapshot } from '@caulk/contracts';
import { hasCode } from '@caulk/kube-api';
import { retry, type Scope, ScopedMap } from '@caulk/scope';
import { type Context, troubleOf } from '../context.js';

const SLICES = '/apis/resource.k8s.io/v1/resourceslices';
/** A driver that is being upgraded keeps its slices. */
const GRACE_MS = 30_000;
/** Long enough for a driver that ran through the agent's restart to be registered again. */
const START_GRACE_MS = 5_000;
const BACKOFF = { firstDelayMs: 1_000, maxDelayMs: 300_000 };

/** Deletes the ResourceSlices of drivers that cannot be called, so that no pod is sent for them. */
export function cleanUpSlices(context: Context): void {
  const { api, bus, config, log } = context;
  const scope = context.scope.child('resource-slices');
  const ofNode = `spec.nodeName=${config.nodeName}`;
  const pathOf = (selector: string): string =>
    `${SLICES}?fieldSelector=${encodeURIComponent(selector)}`;
  const removals = new ScopedMap<string, undefined>();
  let connected = new Set<string>();

  const remove = (driver: string, afterMs: number): void => {
    if (connected.has(driver) || removals.has(driver)) return;
    scope.task('slice-removal', driver, async (task) => {
      removals.set(task, driver, undefined);
      await task.sleep(afterMs);
      const onFailure = troubleOf(context, task, `delete the ResourceSlices of ${driver}`);
      await retry(task, { ...BACKOFF, onFailure }, (attempt) =>
        api.delete(attempt, pathOf(`${ofNode},spec.driver=${driver}`), {}).catch(unlessAbsent),
      );
      log.info({ driver }, 'the DRA driver is not connected, and its ResourceSlices are deleted');
    });
  };

  bus.follow(scope, socketsSnapshot, ({ sockets }) => {
    const before = connected;
    connected = new Set(
      sockets.flatMap(({ plugin, state, connected: isUp }) =>
        plugin?.type === 'DRAPlugin' && state === 'registered' && isUp ? plugin.name : [],
      ),
    );
    for (const driver of connected) removals.ownerOf(driver)?.end();
    for (const driver of before) remove(driver, GRACE_MS);
  });

  const list = (attempt: Scope): Promise<{ items: { spec: { driver: string } }[] } | undefined> =>
    api.get<Awaited<ReturnType<typeof list>>>(attempt, pathOf(ofNode)).catch(unlessAbsent);
  scope.task('slice-listing', '', async (task) => {
    const onFailure = troubleOf(context, task, "list the node's ResourceSlices");
    const slices = await api.retry(task, onFailure, list);
    for (const { spec } of slices?.items ?? []) remove(spec.driver, START_GRACE_MS);
  });
}

/** A cluster before 1.34 does not serve them. */
function unlessAbsent(error: unknown): undefined {
  if (!hasCode(error, 404)) throw error;
  return undefined;
}
