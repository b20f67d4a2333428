import type { Scope } from '@caulk/scope';
import { startContainerd } from '../lab/containerd.js';
import { runOk } from '../lab/process.js';
import { program } from '../programs/find.js';

const PULL_TIMEOUT_MS = 1_800_000;
/** Those that the node tests start. The whole suite's would be tens of gigabytes. */
const NODE_TEST_IMAGE = /\/(agnhost|busybox|httpd|nginx|nonewprivs|nonroot|pause):/;
/** The tests of pull credentials expect to be refused these. */
const PRIVATE_IMAGE = /authenticated|invalid/;

/** Pulls the tests' images into an archive. It needs a sandbox on the host's network. */
export async function pullImages(scope: Scope, e2eTest: string, archive: string): Promise<void> {
  const names = (await runOk(scope, e2eTest, ['--list-images']))
    .split('\n')
    .filter((name) => NODE_TEST_IMAGE.test(name) && !PRIVATE_IMAGE.test(name));
  const { socket } = await startContainerd(scope);
  const images = (...args: string[]): Promise<string> =>
    runOk(scope, program('ctr'), ['--address', socket, 'images', ...args], {
      timeoutMs: PULL_TIMEOUT_MS,
    });
  for (const name of names) {
    console.error(`Pulling ${name}`);
    await images('pull', name).catch((cause: unknown) => {
      throw new Error(`cannot pull ${name}: with no registry in reach, give --images ARCHIVE`, {
        cause,
      });
    });
  }
  await images('export', archive, ...names);
}
