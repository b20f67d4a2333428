import type { ApiObject } from '@caulk/kube-api';

/** Whether `object` is an earlier state of `held`: a write's answer can overtake the watch. */
export function isOlder({ metadata }: ApiObject, held: ApiObject | undefined): boolean {
  return (
    metadata.uid === held?.metadata.uid &&
    Number(metadata.resourceVersion) < Number(held.metadata.resourceVersion)
  );
}
