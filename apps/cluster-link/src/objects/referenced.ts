import {
  type ObjectContent,
  objectKey,
  type ObjectName,
  objectVersionsSnapshot,
  readObject,
} from '@caulk/contracts';
import { type ApiObject, apiPath, fieldIs, type KubeClient, listAndWatch } from '@caulk/kube-api';
import { hasFinished } from '@caulk/pod-spec';
import { messageOf, type Scope, ScopedMap } from '@caulk/scope';
import type { Context } from '../context.js';
import type { BoundPod, BoundPods } from '../pods/bound-pods.js';
import { FirstList } from './first-list.js';
import { referencesOf } from './references.js';
import { watchTrustBundles } from './trust-bundles.js';

interface DataObject extends ApiObject {
  type?: string;
  data?: Record<string, string>;
  binaryData?: Record<string, string>;
}

interface Watched {
  readonly name: ObjectName;
  readonly scope: Scope;
  /** By pod UID. The watch ends with the last of them. */
  readonly users: ScopedMap<string, undefined>;
  readonly firstList: FirstList;
  content?: ObjectContent | undefined;
}

function contentOf(kind: ObjectName['kind'], object: DataObject): ObjectContent {
  const { metadata, type, data = {}, binaryData = {} } = object;
  const version = metadata.resourceVersion ?? '';
  return kind === 'Secret'
    ? { version, type, text: {}, base64: data }
    : { version, text: data, base64: binaryData };
}

function watchData(
  scope: Scope,
  api: KubeClient,
  { kind, namespace, name }: ObjectName,
  take: (content: ObjectContent | undefined) => void,
  onHealth: (failure: unknown) => void,
): void {
  const collection = kind === 'Secret' ? 'secrets' : 'configmaps';
  listAndWatch<DataObject>(scope, api, {
    path: apiPath`/api/v1/namespaces/${namespace}/${collection}`,
    fieldSelector: fieldIs('metadata.name', name),
    onList: ([object]) => take(object && contentOf(kind, object)),
    onChange: (object, deleted) => take(deleted ? undefined : contentOf(kind, object)),
    onHealth,
  });
}

/** One watch for each object that a live pod names, as the Node authorizer allows no wider one. */
export function answerObjects({ api, bus, scope: owner }: Context, pods: BoundPods): void {
  const watched = new ScopedMap<string, Watched>();
  const uses = new ScopedMap<string, undefined>();
  const versions = bus.shareKeyed(owner, objectVersionsSnapshot, {
    rest: () => ({}),
    keys: () => watched.keys(),
    entry: (key) => {
      const found = watched.get(key);
      return found?.content && { ...found.name, version: found.content.version };
    },
  });

  const watch = (name: ObjectName): Watched => {
    const key = objectKey(name);
    const scope = owner.child('api-object', key);
    const users = new ScopedMap<string, undefined>(() => users.size === 0 && scope.end());
    const entry: Watched = { name, scope, users, firstList: new FirstList() };
    const take = (content: ObjectContent | undefined): void => {
      const before = entry.content?.version;
      entry.content = content;
      entry.firstList.arrived();
      if (content?.version !== before) versions.changed(key);
    };
    watched.set(scope, key, entry);
    // A watch that has only just ended may have had the key.
    versions.changed(key);
    scope.defer(() => versions.changed(key));
    const follow = name.kind === 'ClusterTrustBundle' ? watchTrustBundles : watchData;
    follow(scope, api, name, take, entry.firstList.noteHealth);
    return entry;
  };

  owner.on(pods, 'scheduled', ({ pod, scope: podScope }: BoundPod) => {
    const { uid } = pod.metadata;
    if (hasFinished(pod)) return uses.ownerOf(uid)?.end();
    // What a pod names can only grow, with an ephemeral container.
    const use = uses.ownerOf(uid) ?? podScope.child('api-object-use');
    if (!uses.has(uid)) uses.set(use, uid, undefined);
    for (const name of referencesOf(pod)) {
      const { users } = watched.get(objectKey(name)) ?? watch(name);
      if (!users.has(uid)) users.set(use, uid, undefined);
    }
  });

  bus.handle(owner, readObject, async (name, call) => {
    const entry = watched.get(objectKey(name));
    try {
      if (!pods.listed) throw new Error("the API server has not yet listed the node's pods");
      if (!entry) throw new Error('no pod on this node uses it');
      await entry.firstList.wait(call);
    } catch (error) {
      throw new Error(`cannot read the ${objectKey(name)}: ${messageOf(error)}`, { cause: error });
    }
    return { object: entry.content };
  });
}
