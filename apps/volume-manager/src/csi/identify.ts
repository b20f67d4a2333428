import { readPersistentVolume } from '@caulk/contracts';
import { mountAt } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import type { Context, CsiVolume } from '../context.js';
import { isSameSource } from '../mount-points.js';

/** Which volume a publication is of, where its record does not say. */
export async function identify(
  scope: Scope,
  { env: { disk }, service, stagings }: Context,
  volume: string,
  target: string,
): Promise<CsiVolume | undefined> {
  const published = await mountAt(disk, target);
  const matches: CsiVolume[] = [];
  for (const { csi, about } of published ? stagings.stages : []) {
    const staged = await mountAt(disk, about.path);
    if (csi && published && staged && isSameSource(staged, published)) matches.push(csi);
  }
  if (matches.length === 1 || service.config.kubeconfig === undefined) {
    return matches.length === 1 ? matches[0] : undefined;
  }
  const options = { signal: scope.signal };
  const { source } =
    (await service.bus.request(readPersistentVolume, { name: volume }, options)).volume ?? {};
  return source?.kind === 'csi' ? source : undefined;
}
