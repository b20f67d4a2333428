import { defineEvent, defineKeyedSnapshot, defineRequest } from '@caulk/bus';
import * as z from 'zod';
import { podIdentity } from './pods.js';

// What a node with no cluster makes of its manifest directory. A cluster's node answers none of it.
const owner = 'pod-runner';

export interface ApiObject {
  apiVersion?: string;
  kind?: string;
  metadata: {
    name: string;
    namespace?: string | undefined;
    uid: string;
    labels?: Record<string, string> | undefined;
    creationTimestamp?: string | undefined;
    resourceVersion?: string;
  };
}

const outline = z.object({
  kind: z.string(),
  metadata: z.object({ name: z.string(), uid: z.string() }),
});

/** The Node and all objects but Pods, as an API server would show them. It has the Secrets' values. */
export const objectsSnapshot = defineKeyedSnapshot({
  owner,
  name: 'objects',
  list: 'objects',
  entry: z.custom<ApiObject>((value) => outline.safeParse(value).success, 'not an object'),
});

/** Whatever has begun since `at`, in milliseconds since 1970, is left alone. So a repeat does nothing. */
export const restart = defineRequest({
  owner,
  name: 'restart',
  request: z.object({
    kind: z.string().optional(),
    namespace: z.string().optional(),
    name: z.string(),
    at: z.number(),
  }),
  reply: z.object({ kind: z.string(), namespace: z.string(), name: z.string() }),
});

/** The container is as the client sent it. One that the pod has already changes nothing. */
export const addEphemeralContainer = defineRequest({
  owner,
  name: 'add-ephemeral-container',
  request: z.object({ podUid: z.string(), container: z.looseObject({}) }),
  reply: z.object({ refusal: z.string().optional() }),
});

const claimName = z.object({ namespace: z.string(), name: z.string() });

const storedClaim = claimName.extend({
  /** Its directory, unless it has a PersistentVolume. */
  path: z.string().optional(),
  volume: z.string().optional(),
  /** `kept` means that no manifest has the claim any more. */
  state: z.enum(['in use', 'unused', 'kept']),
});

export type StoredClaim = z.infer<typeof storedClaim>;

/** The claims that have data on the node. */
export const listStoredClaims = defineRequest({
  owner,
  name: 'list-stored-claims',
  request: z.null(),
  reply: z.object({ claims: z.array(storedClaim) }),
});

/** Deletes a claim's directory, or frees its PersistentVolume. It fails while a pod uses the claim. */
export const removeStoredClaim = defineRequest({
  owner,
  name: 'remove-stored-claim',
  request: claimName,
  reply: z.object({ removed: storedClaim.optional() }),
});

/** What a workload's controller has done, or cannot do, under the reason of Kubernetes' Event. */
export const workloadChanged = defineEvent({
  owner,
  name: 'workload-changed',
  payload: z.object({
    workload: podIdentity.extend({ kind: z.string() }),
    type: z.enum(['Normal', 'Warning']),
    reason: z.string(),
    message: z.string(),
  }),
});
