import { stat } from 'node:fs/promises';

/** Differs once any of the files has been replaced or rewritten. */
export async function fingerprintOf(files: readonly string[]): Promise<string> {
  const marks = files.map((file) =>
    stat(file, { bigint: true }).then(
      ({ ino, ctimeNs, size }) => `${ino}:${ctimeNs}:${size}`,
      () => 'absent',
    ),
  );
  return (await Promise.all(marks)).join();
}
