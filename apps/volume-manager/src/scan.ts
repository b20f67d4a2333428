import { join } from 'node:path';
import type { Disk } from '@caulk/env';
import { messageOf } from '@caulk/scope';
import { linkDevice } from './block-hold.js';
import type { Context, Mounter } from './context.js';
import { readRecord, stagingRecord, writeRecord } from './csi/records.js';
import { blockStaging, csiStage, mountStaging, type StagingPaths } from './csi/staging.js';
import { type Kind, NOT_A_DRIVER, NOT_BLOCK_VOLUMES, type Place, PLUGINS } from './layout.js';
import { localStage } from './local/index.js';
import type { Stage } from './stagings.js';
import type { Volumes } from './volumes.js';

// Only directories that the agent has made are listed, since a look into a mount could hang.

async function namesIn(disk: Disk, directory: string): Promise<string[]> {
  return (await disk.list(directory)).map(({ name }) => name);
}

export async function findPlaces(
  { env: { disk }, layout }: Context,
  uid: string,
): Promise<Place[]> {
  const plugins = (Object.keys(PLUGINS) as Kind[]).flatMap((kind) =>
    [false, true].map((isBlock) => ({ uid, kind, isBlock })),
  );
  const found = plugins.map(async (plugin) =>
    (await namesIn(disk, layout.podPlugin(plugin))).map((volume) => ({ ...plugin, volume })),
  );
  return (await Promise.all(found)).flat();
}

async function findPublishedDevices({ env: { disk }, layout }: Context): Promise<Place[]> {
  const places: Place[] = [];
  const directories = { csi: join(layout.csiDevices, 'publish'), local: layout.localDevices };
  for (const kind of ['csi', 'local'] as const) {
    for (const volume of await namesIn(disk, directories[kind])) {
      const uids = await namesIn(disk, join(directories[kind], volume));
      places.push(...uids.map((uid) => ({ uid, kind, isBlock: true, volume })));
    }
  }
  return places;
}

/** A record that cannot be read is written again from that of a pod which has the volume. */
async function findStages(context: Context, mounters: Mounter[]): Promise<Stage[]> {
  const {
    env: { disk },
    layout,
  } = context;
  const all: [StagingPaths, string][] = [];
  for (const driver of await namesIn(disk, layout.csi)) {
    const directory = join(layout.csi, driver);
    for (const name of await namesIn(disk, directory)) {
      if (driver !== NOT_A_DRIVER) {
        if (/^[0-9a-f]{64}$/.test(name)) all.push([mountStaging(join(directory, name)), '']);
      } else if (!NOT_BLOCK_VOLUMES.includes(name)) {
        all.push([blockStaging(join(directory, name)), name]);
      }
    }
  }
  const stages: Stage[] = [];
  for (const [paths, volume] of all) {
    const record = await readRecord(disk, paths.record);
    const user = mounters.find(({ key }) => key === paths.directory);
    const csi = typeof record === 'object' ? record : user?.csi;
    // It is known all the same, until the next restart.
    if (csi && record === 'damaged')
      await writeRecord(disk, paths.record, stagingRecord(csi)).catch(() => undefined);
    stages.push(csiStage(context, paths, user?.place.volume ?? volume, csi));
  }
  const local = await namesIn(disk, layout.localMounts);
  return [...stages, ...local.map((name) => localStage(context, join(layout.localMounts, name)))];
}

/** Takes up all that is on disk. A pod's volume stays until pod-runner asks for it, or for its end. */
export async function recover(context: Context, volumes: Volumes): Promise<void> {
  const { env, layout, service, stagings } = context;
  const uids = await namesIn(env.disk, layout.pods);
  const inPods = await Promise.all(uids.map((uid) => findPlaces(context, uid)));
  for (const place of [...inPods.flat(), ...(await findPublishedDevices(context))]) {
    try {
      await volumes.at(place, true).mounter.recover?.();
      // A kubelet takes the link away before the unpublish. Without it, pod-runner would never ask.
      const link = layout.podVolume(place);
      if (place.isBlock && !(await env.disk.readLink(link)))
        await linkDevice(env, 'unlinked', link);
    } catch (error) {
      service.log.warn(
        `the volume ${place.volume} of pod ${place.uid} cannot be read: ${messageOf(error)}`,
      );
    }
  }
  const mounters = volumes.all.map(({ mounter }) => mounter);
  for (const stage of await findStages(context, mounters)) stagings.add(stage, true);
}
