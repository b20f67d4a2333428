import { join } from 'node:path';
import {
  addEphemeralContainer,
  type ApiObject,
  listStoredClaims,
  objectsSnapshot,
  type PodLeak,
  removeStoredClaim,
  restart,
} from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { Reconciler } from '../../admission/reconciler.js';
import { watchManifests } from '../manifests/index.js';
import type { App } from './app/index.js';
import type { AppState } from './app/state.js';
import { DirectoryObjects } from './directory-objects.js';
import { Feed } from './feed.js';
import { nodeObject } from './node-object.js';
import { CLAIMS_DIRECTORY, STATE_FILE } from './places.js';

const HINT_DELAY_MS = 50;

/** Undefined on a cluster's node, which only takes away what it may have of an earlier app. */
export async function openStandalone(service: Service): Promise<Standalone | undefined> {
  const { scope, env, config, stateDir } = service;
  const hadApp = await env.disk.stat(join(stateDir, STATE_FILE));
  if (config.kubeconfig === undefined)
    return new Standalone(
      service,
      hadApp && (await (await import('./app/state.js')).readState(service)),
    );
  if (hadApp)
    scope.task('service-rules', '', async (task) =>
      (await import('./app/index.js')).removeRules(task, service),
    );
  return undefined;
}

/** The manifest directory of a node with no cluster. All that is not about Pods is loaded when it is needed. */
export class Standalone {
  readonly objects: DirectoryObjects;
  readonly #service: Service;
  readonly #stored: AppState | undefined;
  #loading: Promise<App> | undefined;
  #app: App | undefined;

  constructor(service: Service, stored: AppState | undefined) {
    this.#service = service;
    this.#stored = stored;
    this.objects = new DirectoryObjects(service.scope, stored !== undefined);
  }

  /** A workload's images are needed even while it has no pod. */
  get templates(): Pick<Pod, 'spec'>[] {
    return this.#app?.templates ?? [];
  }

  onPodChange(): void {
    this.#app?.wake();
  }

  readonly findLeaks = async (scope: Scope): Promise<PodLeak[]> =>
    (await this.#app?.findLeaks(scope)) ?? [];

  start(reconciler: Reconciler): void {
    const service = this.#service;
    const { scope, bus, env, config } = service;
    const feed: Feed = new Feed(reconciler, () => {
      if (this.#stored || this.#loading || feed.directory?.objects.length) {
        scope.task('app-wake', '', async () => (await load()).wake());
      } else if (feed.directory) {
        this.objects.update(undefined, feed.directory.ready);
        feed.publish(feed.plainPods());
      }
    });
    let shown = new Map<string, ApiObject>();
    const shared = bus.shareKeyed(
      scope,
      objectsSnapshot,
      {
        rest: () => (this.objects.isRead ? {} : undefined),
        keys: () => {
          const all = [nodeObject(reconciler), ...(this.#app?.apiObjects() ?? [])];
          shown = new Map(all.map((each) => [`${each.kind ?? ''} ${each.metadata.uid}`, each]));
          return shown.keys();
        },
        entry: (key) => shown.get(key),
      },
      { hintDelayMs: () => HINT_DELAY_MS },
    );
    const load = (): Promise<App> =>
      (this.#loading ??= import('./app/index.js').then(
        (loaded) => (this.#app = new loaded.App(feed, this.objects, this.#stored, shared.changed)),
      ));
    const claims = async (): Promise<App['claims'] | undefined> =>
      (await env.disk.list(join(config.rootDir, CLAIMS_DIRECTORY))).length > 0
        ? (await load()).claims
        : undefined;

    watchManifests(service, (directory) => feed.take(directory));
    bus.handle(scope, listStoredClaims, async (_request, call) => ({
      claims: (await (await claims())?.list(call)) ?? [],
    }));
    bus.handle(scope, removeStoredClaim, async (name, call) => ({
      removed: await (await claims())?.remove(call, name),
    }));
    bus.handle(scope, restart, async (request, call) =>
      (await import('./restart.js')).restartNamed(call, reconciler, this.#app, request),
    );
    bus.handle(scope, addEphemeralContainer, async (request) => ({
      refusal: (await import('./ephemeral.js')).addTo(reconciler.runs, request),
    }));
  }
}
