import type { Followed } from '@caulk/bus';
import {
  mountVolumes,
  type PodVolume as Asked,
  type Runs,
  runsSnapshot,
  unmountVolumes,
} from '@caulk/contracts';
import type { Context } from './context.js';
import type { Place } from './layout.js';
import type { PodVolume } from './pod-volume.js';
import { findPlaces } from './scan.js';
import type { Volumes } from './volumes.js';

const ANSWER_WITHIN_MS = 10_000;

function placeOf(uid: string, { volume }: Asked): Place {
  const { kind } = volume.source;
  if (kind === 'hostPath') throw new Error('a hostPath needs no mount');
  const isBlock = volume.volumeMode === 'Block';
  if (isBlock && kind === 'nfs') throw new Error('an NFS volume cannot have volumeMode Block');
  return { uid, kind, isBlock, volume: volume.name };
}

/** Whether pod-runner has yet to hear of a failure. */
function hasNews(volume: PodVolume): boolean {
  return (
    volume.state !== 'mounted' && volume.failure !== undefined && volume.failure !== volume.told
  );
}

/** Takes pod-runner's requests. One may come late or twice, so the `runs` snapshot has the last word. */
export function answerPodRunner(context: Context, volumes: Volumes): void {
  const { bus, scope } = context.service;
  const runs: Followed<Runs> = bus.follow(scope, runsSnapshot, () => {
    for (const volume of volumes.all) {
      if (volume.wish && !isUnfinished(volume.wish.run)) volume.abandon();
    }
  });
  const isUnfinished = (run: number): boolean =>
    !!runs.current?.runs.some((each) => each.run === run);

  bus.handle(scope, mountVolumes, async ({ volumes: asked, ...request }, call) => {
    await Promise.all(volumes.ofPod(request.pod.uid).map((volume) => volume.verify()));
    if (!isUnfinished(request.run)) await runs.refresh();
    if (!isUnfinished(request.run)) throw new Error(`run ${request.run} has finished`);
    // A pod may name one claim twice. It is then mounted once, for writing if either writes.
    const wanted = asked
      .map((each) => ({ ...each, place: placeOf(request.pod.uid, each) }))
      .map(({ place, ...each }) => ({ ...each, held: volumes.at(place, false) }))
      .sort((a, b) => Number(b.readOnly) - Number(a.readOnly));
    for (const { held, ...each } of wanted) held.want({ ...request, ...each });

    const all = wanted.map(({ held }) => held);
    await volumes.until(
      call,
      ANSWER_WITHIN_MS,
      () => all.every(({ mounted }) => mounted) || all.some(hasNews),
    );
    const ready = wanted.flatMap(({ name, held }) =>
      held.mounted ? { name, ...held.mounted } : [],
    );
    if (ready.length === wanted.length) return { outcome: 'mounted' as const, volumes: ready };
    const late = wanted.filter(({ held }) => !held.mounted);
    for (const { held } of late) held.told = held.failure;
    return {
      outcome: 'waiting' as const,
      reason: late.every(({ held }) => held.mounter.place.isBlock)
        ? 'FailedMapVolume'
        : 'FailedMount',
      message: late
        .map(({ name, held }) => `volume "${name}": ${held.message ?? 'it is no longer wanted'}`)
        .join('; '),
    };
  });

  bus.handle(scope, unmountVolumes, async ({ podUid }, call) => {
    const [found] = await Promise.all([findPlaces(context, podUid), runs.refresh()]);
    if (runs.current?.runs.some(({ pod }) => pod.uid === podUid)) {
      return { waitingFor: ['the end of a later run of the pod'] };
    }
    for (const place of found) volumes.at(place, true);
    for (const volume of volumes.ofPod(podUid)) volume.unmount();
    const left = (): PodVolume[] => volumes.ofPod(podUid);
    await volumes.until(call, ANSWER_WITHIN_MS, () => left().length === 0 || left().some(hasNews));
    for (const volume of left()) volume.told = volume.failure;
    return {
      waitingFor: left().map(
        ({ mounter, message }) =>
          `volume "${mounter.place.volume}": ${message ?? 'it is wanted again'}`,
      ),
    };
  });
}
