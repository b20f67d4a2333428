import { crc32 } from 'node:zlib';
import type { PreparedDevice } from '@caulk/contracts';
import * as z from 'zod';
import type { ClaimRecord, Part } from './record.js';

const KIND = 'DRACheckpoint';
const API_VERSION = 'checkpoint.dra.kubelet.k8s.io/v1';

const envelope = z.object({ Data: z.string(), Checksum: z.number() });
const names = z.array(z.string()).nullish();
const storedDevice = z.object({
  PoolName: z.string(),
  DeviceName: z.string(),
  RequestNames: names,
  CDIDeviceIDs: names,
});
const content = z.object({
  kind: z.literal(KIND),
  apiVersion: z.literal(API_VERSION),
  ClaimInfoStateList: z
    .array(
      z.object({
        ClaimUID: z.string(),
        ClaimName: z.string(),
        Namespace: z.string(),
        PodUIDs: z.record(z.string(), z.unknown()).nullish(),
        DriverState: z
          .record(z.string(), z.object({ Devices: z.array(storedDevice).nullish() }))
          .nullish(),
      }),
    )
    .nullish(),
});

/** Byte for byte as the kubelet writes it. */
export function encodeClaims(records: Iterable<ClaimRecord>): string {
  const orNull = (list: string[]): string[] | null => (list.length > 0 ? list : null);
  const sorted = <V>(map: Map<string, V>): [string, V][] =>
    [...map].sort(([a], [b]) => (a < b ? -1 : 1));
  const stateOf = ({ devices }: Part): object => ({
    Devices:
      devices?.map(({ pool, device, requests, cdiDevices }) => ({
        PoolName: pool,
        DeviceName: device,
        RequestNames: orNull(requests),
        CDIDeviceIDs: orNull(cdiDevices),
      })) ?? null,
  });
  const Data = JSON.stringify({
    kind: KIND,
    apiVersion: API_VERSION,
    ClaimInfoStateList: [...records].map(({ claim, pods, parts }) => ({
      ClaimUID: claim.uid,
      ClaimName: claim.name,
      Namespace: claim.namespace,
      PodUIDs: Object.fromEntries(sorted(pods).map(([uid]) => [uid, {}])),
      DriverState: Object.fromEntries(sorted(parts).map(([name, part]) => [name, stateOf(part)])),
    })),
  });
  return JSON.stringify({ Data, Checksum: crc32(Data) });
}

/** Throws if it is damaged. */
export function decodeClaims(text: string): ClaimRecord[] {
  const { Data, Checksum } = parse(envelope, text);
  if (crc32(Data) !== Checksum) throw new Error('its checksum is wrong');
  return (parse(content, Data).ClaimInfoStateList ?? []).map((stored) => {
    const parts = Object.entries(stored.DriverState ?? {}).map(
      ([driver, { Devices }]): [string, Part] => [
        driver,
        { state: 'found', devices: Devices ? devicesFrom(driver, Devices) : undefined },
      ],
    );
    return {
      claim: { namespace: stored.Namespace, name: stored.ClaimName, uid: stored.ClaimUID },
      pods: new Map(Object.keys(stored.PodUIDs ?? {}).map((uid) => [uid, ''])),
      parts: new Map(parts),
    };
  });
}

/** Kubernetes 1.34 lists a claim's devices once more each time that it is prepared. */
function devicesFrom(driver: string, stored: z.infer<typeof storedDevice>[]): PreparedDevice[] {
  const distinct = new Map(stored.map((each) => [JSON.stringify(each), each]));
  return [...distinct.values()].map((each) => ({
    driver,
    pool: each.PoolName,
    device: each.DeviceName,
    requests: each.RequestNames ?? [],
    cdiDevices: each.CDIDeviceIDs ?? [],
  }));
}

function parse<T>(schema: z.ZodType<T>, text: string): T {
  const parsed = schema.safeParse(JSON.parse(text));
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  throw new Error(`${issue?.path.join('.') ?? ''}: ${issue?.message ?? ''}`);
}
