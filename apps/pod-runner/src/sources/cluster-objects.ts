import { EventEmitter } from 'node:events';
import {
  objectKey,
  objectVersionsSnapshot,
  podCertificate,
  readObject,
  readVolumeClaim,
  runtimeHandlerOf,
  serviceAccountAnnotations,
  serviceAccountToken,
  serviceVariables,
} from '@caulk/contracts';
import { isScheduled } from '@caulk/pod-spec';
import { messageOf } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { Objects } from '../pod/objects.js';

/** A static pod must start without an API server, so it waits no longer for the Services. */
const STATIC_POD_PATIENCE_MS = 500;

/** The API server's objects, through cluster-link. */
export function clusterObjects({ scope: owner, bus }: Service): Objects {
  const changes = new EventEmitter().setMaxListeners(0);
  let versions = new Map<string, string>();
  bus.follow(owner, objectVersionsSnapshot, ({ objects }) => {
    versions = new Map(objects.map((object) => [objectKey(object), object.version]));
    changes.emit('change', false);
  });
  bus.onReturn(owner, objectVersionsSnapshot.owner, () => changes.emit('change', true));
  return {
    read: async ({ signal }, name) => (await bus.request(readObject, name, { signal })).object,
    versionOf: (key) => versions.get(key),
    onChange: (scope, listener) => scope.on(changes, 'change', listener),

    token({ signal }, { metadata }, { audience, expirationSeconds }) {
      const wanted = { podUid: metadata.uid, audience, expirationSeconds };
      return bus.request(serviceAccountToken, wanted, { signal });
    },

    async serviceAccountAnnotations({ signal }, { metadata }, keys) {
      const wanted = { podUid: metadata.uid, keys };
      return (await bus.request(serviceAccountAnnotations, wanted, { signal })).annotations;
    },

    certificate: ({ signal }, { metadata }, volume, source) =>
      bus.request(podCertificate, { podUid: metadata.uid, volume, source }, { signal }),

    volumeClaim: ({ signal }, { metadata }, volume) =>
      bus.request(readVolumeClaim, { podUid: metadata.uid, volume }, { signal }),

    async serviceVariables(scope, pod) {
      const required = isScheduled(pod);
      const { enableServiceLinks = true } = pod.spec;
      try {
        const { variables } = await bus.request(
          serviceVariables,
          { namespace: pod.metadata.namespace, enableServiceLinks },
          { signal: scope.signal, timeoutMs: required ? undefined : STATIC_POD_PATIENCE_MS },
        );
        return new Map(variables.map(({ name, value }) => [name, value]));
      } catch (error) {
        if (required || scope.aborted) throw error;
        return new Map();
      }
    },

    serviceNames: () => '',

    async runtimeHandler({ signal }, pod) {
      const { runtimeClassName } = pod.spec;
      // A static pod must start with no API server, so its class's name is taken for the handler's.
      if (runtimeClassName === undefined || !isScheduled(pod)) return runtimeClassName ?? '';
      const { handler } = await bus
        .request(runtimeHandlerOf, { runtimeClassName }, { signal })
        .catch((cause: unknown) => {
          const message = `cannot read the RuntimeClass ${runtimeClassName}: ${messageOf(cause)}`;
          throw new Error(message, { cause });
        });
      if (handler !== undefined) return handler;
      throw new Error(`there is no RuntimeClass ${runtimeClassName}: create it`);
    },
  };
}
