import { join } from 'node:path';
import type { Pod } from '@caulk/pod-spec';
import type { ManifestObject } from '@caulk/pod-spec/objects';
import type { Service } from '@caulk/service';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';

const podOutline = z.object({
  metadata: z.object({ name: z.string(), namespace: z.string(), uid: z.string() }),
  spec: z.object({ containers: z.array(z.object({ name: z.string() })) }),
});

const objectOutline = z.object({ kind: z.string(), metadata: podOutline.shape.metadata });

const stored = z.object({
  nodeName: z.string(),
  files: z.array(
    z.object({
      path: z.string(),
      text: z.string(),
      // Not validated again: a later release's stricter rule must not stop a running pod.
      pods: z.array(z.custom<Pod>((pod) => podOutline.safeParse(pod).success)),
      objects: z
        .array(z.custom<ManifestObject>((object) => objectOutline.safeParse(object).success))
        .optional(),
    }),
  ),
  /** Each full name, with the file that it comes from. */
  inUse: z.array(z.tuple([z.string(), z.string()])),
});

export type StoredManifests = z.infer<typeof stored>;

/** The last good pods and objects of each file. */
export function manifestStore({ env, stateDir }: Service): StateFile<StoredManifests> {
  return new StateFile(env, join(stateDir, 'manifests.json'), {
    version: 1,
    parse: (data) => stored.parse(data),
  });
}
