import { type Bus, BusError } from '@caulk/bus';
import {
  healthOf,
  listVolumes,
  podsSnapshot,
  type PodView,
  type VolumeView,
} from '@caulk/contracts';
import { messageOf, type Scope } from '@caulk/scope';
import { askEachService, ExitCode, printError } from '@caulk/service';
import type { Command } from 'commander';
import { size, table } from '../output/format.js';
import { printJson, printLines } from '../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from './command.js';
import { addRemoveCommand, readStoredClaims, renderStoredClaims } from './stored-claims.js';

const VOLUME_REASONS = new Set(['FailedMount', 'FailedMapVolume']);
/** Within this, the bus tells a service that hangs from one that is not running. */
const TIMEOUT_MS = 5_000;

export interface WaitingPod {
  pod: NonNullable<VolumeView['pod']>;
  reason: string;
  message: string;
}

export function addVolumesCommand(program: Command, scope: Scope): void {
  const command = addCommand(
    program,
    'volumes',
    'List the persistent, CSI and NFS volumes, with their pods, and the claims that have data here.',
    'caulk volumes',
    'caulk volumes -o json',
  )
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (options: AgentOptions & OutputOptions) => {
      const { bus } = await connectToAgent(scope, options);
      const failures: string[] = [];
      const unknown = (error: unknown): null => {
        failures.push(messageOf(error));
        return null;
      };
      const [volumes, pods, claims] = await Promise.all([
        readVolumes(bus).catch(unknown),
        bus.fetch(podsSnapshot, { timeoutMs: TIMEOUT_MS }).catch(unknown),
        readStoredClaims(bus, TIMEOUT_MS).catch(unknown),
      ]);
      const waiting = pods && waitingPods(pods.pods, volumes ?? []);
      const tables = [
        renderVolumes(volumes ?? [], waiting ?? []),
        renderStoredClaims(claims ?? []),
      ].filter((lines) => lines.length > 0);
      if (options.output === 'json') printJson({ volumes, waiting, claims });
      else if (tables.length === 0 && failures.length === 0) printLines('No volumes.');
      else printLines(...tables.flatMap((lines, index) => (index > 0 ? ['', ...lines] : lines)));
      failures.forEach(printError);
      if (failures.length > 0) throw new ExitCode(1);
    });
  addRemoveCommand(command, scope);
}

/** A node that has never needed volume-manager has none. No other silence means that. */
async function readVolumes(bus: Bus): Promise<VolumeView[]> {
  try {
    return (await bus.request(listVolumes, null, { timeoutMs: TIMEOUT_MS })).volumes;
  } catch (error) {
    if (!(error instanceof BusError && error.code === 'unavailable')) throw error;
    const counted = await askEachService(bus, healthOf);
    if (counted.some(({ service }) => service === listVolumes.owner)) throw error;
    return [];
  }
}

/** The pods that wait for a volume, and whose wait no row of volume-manager's explains. */
export function waitingPods(
  pods: readonly PodView[],
  volumes: readonly VolumeView[],
): WaitingPod[] {
  const explained = new Set(
    volumes.filter(({ state }) => state === 'mounting').map(({ pod }) => pod?.uid),
  );
  return pods.flatMap(({ pod: { metadata }, waiting }) => {
    const { uid, name, namespace } = metadata;
    if (!waiting || !VOLUME_REASONS.has(waiting.reason) || explained.has(uid)) return [];
    return { pod: { uid, name, namespace }, ...waiting };
  });
}

export function renderVolumes(
  volumes: readonly VolumeView[],
  waiting: readonly WaitingPod[],
): string[] {
  const rows = [
    ...volumes.map(({ volume, claim, pod, kind, driver, volumeMode, state, stats, message }) => [
      volume || '-',
      claim?.name ?? '-',
      podName(pod),
      driver ?? kind,
      volumeMode,
      state,
      useOf(stats),
      message ?? '',
    ]),
    ...waiting.map(({ pod, message }) => [
      '-',
      '-',
      podName(pod),
      '-',
      '-',
      'waiting',
      '-',
      message,
    ]),
  ];
  if (rows.length === 0) return [];
  rows.sort((a, b) => a.join(' ').localeCompare(b.join(' ')));
  return table(['VOLUME', 'CLAIM', 'POD', 'SOURCE', 'MODE', 'STATE', 'USED', 'MESSAGE'], rows);
}

function podName(pod: VolumeView['pod']): string {
  if (!pod) return '-';
  return pod.name ? `${pod.namespace}/${pod.name}` : `UID ${pod.uid}`;
}

function useOf({ usedBytes, capacityBytes }: Partial<VolumeView['stats']> = {}): string {
  if (capacityBytes === undefined) return '-';
  return `${usedBytes === undefined ? '-' : size(usedBytes)}/${size(capacityBytes)}`;
}
