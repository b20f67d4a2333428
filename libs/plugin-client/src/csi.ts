import { hasStatus, status } from '@caulk/grpc';
import { VolumeCapability_AccessMode_Mode as Mode } from '@caulk/proto/csi';

/** The kubelet's deadline for each call to a CSI driver. */
export const CSI_CALL_TIMEOUT_MS = 120_000;
/** After these, as after no status at all, the call may take effect now or later. */
const UNCERTAIN = [
  status.CANCELLED,
  status.DEADLINE_EXCEEDED,
  status.UNAVAILABLE,
  status.RESOURCE_EXHAUSTED,
  status.ABORTED,
];

/** Set only if the driver has said that the call did nothing. */
export function finalCodeOf(error: unknown): status | undefined {
  return hasStatus(error) && !UNCERTAIN.includes(error.code) ? error.code : undefined;
}

/** `knowsSingleNode` is whether the driver has the capability SINGLE_NODE_MULTI_WRITER. */
export function csiAccessMode(accessMode: string | undefined, knowsSingleNode: boolean): Mode {
  if (accessMode === 'ReadOnlyMany') return Mode.MULTI_NODE_READER_ONLY;
  if (accessMode === 'ReadWriteMany') return Mode.MULTI_NODE_MULTI_WRITER;
  if (!knowsSingleNode) return Mode.SINGLE_NODE_WRITER;
  return accessMode === 'ReadWriteOncePod'
    ? Mode.SINGLE_NODE_SINGLE_WRITER
    : Mode.SINGLE_NODE_MULTI_WRITER;
}

/** A driver's error may quote a secret as it is, trimmed or escaped. */
export function withoutSecrets(text: string, secrets: readonly string[], mark: string): string {
  return (
    secrets
      .flatMap((secret) => [secret, secret.trim(), JSON.stringify(secret).slice(1, -1)])
      .filter(Boolean)
      // A short one that is part of a longer one would leave the rest of that to be read.
      .sort((a, b) => b.length - a.length)
      .reduce((rest, secret) => rest.replaceAll(secret, mark), text)
  );
}
