import { digestOf, formatDiagnostic, formatPath } from '@caulk/pod-spec';
import {
  checkDirectory,
  keyOfObject,
  type ManifestObject,
  ofKind,
  settleObjects,
} from '@caulk/pod-spec/objects';
import type { SourceState } from '../../manifests/index.js';
import { allocate } from './services/addresses.js';
import type { AppState } from './state.js';

/** The directory as a whole. */
export interface Declared {
  objects: ManifestObject[];
  records: AppState['objects'];
  problems: string[];
}

/** Takes in an edit of the directory. `before` has the records of the objects that it had. */
export function declare(
  directory: SourceState,
  before: AppState['objects'],
  serviceRange: string,
  now: number,
): Declared {
  const isInUse = ({ object, origin }: SourceState['objects'][number]): boolean =>
    before[keyOfObject(object)]?.origin === origin;
  const settled = settleObjects([
    ...directory.objects.filter(isInUse),
    ...directory.objects.filter((each) => !isInUse(each)),
  ]);
  const objects = settled.objects.map(({ object }) => object);
  const { addresses, problems } = allocate(
    ofKind(objects, 'Service'),
    (key) => before[key]?.address,
    serviceRange,
  );
  const records: AppState['objects'] = {};
  for (const { object, origin } of settled.objects) {
    const key = keyOfObject(object);
    const digest = digestOf(JSON.stringify(object));
    const { createdAt = now, generation = 0, digest: earlier } = before[key] ?? {};
    const address = addresses.get(key);
    records[key] = {
      ...before[key],
      origin,
      createdAt,
      digest,
      generation: generation + Number(digest !== earlier),
      address,
    };
  }
  const origins = new Map<object, string>(
    directory.objects.map(({ object, origin }) => [object, origin]),
  );
  const remarks = [
    ...settled.remarks,
    ...checkDirectory(
      directory.pods.map(({ pod }) => pod),
      objects,
    ),
  ];
  // A Pod tells what it lacks by waiting for it. A CronJob would only at its next run.
  const found = remarks.flatMap(({ about, severity, path, message }) => {
    const file = origins.get(about);
    const field = `${about.kind} ${about.metadata.name}, ${formatPath(path)}`;
    return file === undefined ? [] : formatDiagnostic({ file, severity, field, message });
  });
  return { objects, records, problems: [...found, ...problems] };
}
