import type { EventRecord } from '@caulk/bus';
import * as z from 'zod';

export interface EventFilter {
  pod?: string;
  plugin?: string;
}

const aboutPod = z.object({ pod: z.object({ name: z.string(), namespace: z.string() }) });
const aboutPlugin = z.object({
  plugin: z.string().optional(),
  driver: z.string().optional(),
  resource: z.string().optional(),
  devices: z.array(z.object({ resource: z.string() })).optional(),
});

/** `NAMESPACE/NAME`, if the event is about a pod. */
export function podOf({ payload }: EventRecord): string | undefined {
  const pod = aboutPod.safeParse(payload).data?.pod;
  return pod && `${pod.namespace}/${pod.name}`;
}

function pluginsOf({ payload }: EventRecord): (string | undefined)[] {
  const { plugin, driver, resource, devices = [] } = aboutPlugin.safeParse(payload).data ?? {};
  return [plugin, driver, resource, ...devices.map((held) => held.resource)];
}

/** A static pod may be named as in its manifest, without the node's suffix. */
export function matches(
  record: EventRecord,
  { pod, plugin }: EventFilter,
  nodeName: string,
): boolean {
  if (plugin !== undefined && !pluginsOf(record).includes(plugin)) return false;
  if (pod === undefined) return true;
  const actual = pod.includes('/') ? podOf(record) : podOf(record)?.split('/')[1];
  return actual === pod || actual === `${pod}-${nodeName}`;
}
