import { type Fault, last } from './fault.js';

export const fillDisk: Fault = {
  name: 'fill-disk',
  weight: 2,
  async inject(world, scope) {
    const { files } = world.kernel;
    files.outOf = world.random.pick(['blocks', 'inodes'] as const);
    scope.defer(() => (files.outOf = undefined));
    await last(world, scope, `leaves the disk no ${files.outOf}`, 180_000);
  },
};

export const slowDisk: Fault = {
  name: 'slow-disk',
  weight: 2,
  async inject(world, scope) {
    const { kernel, random } = world;
    const usualMs = kernel.diskLatencyMs;
    if (usualMs >= 1) return;
    kernel.diskLatencyMs = random.between(1, 100);
    scope.defer(() => (kernel.diskLatencyMs = usualMs));
    await last(world, scope, 'slows the disk', 120_000);
  },
};

export const hangFileServer: Fault = {
  name: 'hang-file-server',
  weight: 1,
  async inject(world, scope) {
    const { files } = world.kernel;
    files.fileServerHangs = true;
    scope.defer(() => (files.fileServerHangs = false));
    await last(world, scope, 'hangs the file server', 300_000);
  },
};

export const loseFileEvents: Fault = {
  name: 'lose-file-events',
  weight: 1,
  async inject(world, scope) {
    const { files } = world.kernel;
    files.losesEvents = true;
    scope.defer(() => (files.losesEvents = false));
    await last(world, scope, 'loses the events of watches', 120_000);
  },
};
