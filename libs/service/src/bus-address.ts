import { join } from 'node:path';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { caulkDirOf } from './paths.js';

const busAddress = z.object({ url: z.string(), nodeName: z.string() });

/** How to reach a node's bus. The URL holds the credentials. */
export type BusAddress = z.infer<typeof busAddress>;

/** How services and commands find the bus by the root directory. Only its owner can read it. */
export function busAddressFile(rootDir: string): StateFile<BusAddress> {
  return new StateFile(join(caulkDirOf(rootDir), 'bus.json'), {
    version: 1,
    parse: (data) => busAddress.parse(data),
  });
}
