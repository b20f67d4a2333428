import { join } from 'node:path';
import type { Env } from '@caulk/env';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { caulkDirOf, stateDirOf } from './paths.js';

const busAddress = z.object({
  url: z.string(),
  nodeName: z.string(),
  /** The URL is the command's alone, and each service has its own in its state directory. */
  userForEachService: z.boolean().optional(),
  /** The name in the greeting of a private broker, which may move to another port. */
  serverName: z.string().optional(),
});

/** How to reach a node's bus. The URL holds the credentials. */
export type BusAddress = z.infer<typeof busAddress>;

/**
 * How services and commands find the bus by the root directory, or how one `service` does where
 * it has a user of its own. Only the file's owner can read it.
 */
export function busAddressFile(env: Env, rootDir: string, service?: string): StateFile<BusAddress> {
  const directory = service === undefined ? caulkDirOf(rootDir) : stateDirOf(rootDir, service);
  return new StateFile(env, join(directory, 'bus.json'), {
    version: 1,
    parse: (data) => busAddress.parse(data),
  });
}

/** In its container, a service sees its own file and not the node's. */
export async function findBus(
  env: Env,
  rootDir: string,
  service: string,
): Promise<BusAddress | undefined> {
  const shared = await busAddressFile(env, rootDir).read();
  return shared && !shared.userForEachService
    ? shared
    : busAddressFile(env, rootDir, service).read();
}
