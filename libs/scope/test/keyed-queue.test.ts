import { expect, test } from 'vitest';
import { KeyedQueue } from '../src/index.js';
import { testScope } from '../src/testing.js';

test('a key runs one operation at a time, and is kept by work that outlasts its owner', async () => {
  await using root = testScope();
  const queue = new KeyedQueue();
  const order = [];
  const note = (what) => async () => order.push(what);
  let letGo;
  const [first, impatient] = [root.child('first'), root.child('impatient')];
  const slow = queue.run(first, 'a', async () => {
    await new Promise((resolve) => (letGo = resolve));
    order.push('slow');
  });
  const gaveUp = queue.run(impatient, 'a', note('gave up'));
  const last = queue.run(root, 'a', note('last'));
  await queue.run(root, 'b', note('other key'));

  first.end();
  impatient.end();
  await expect(gaveUp).rejects.toThrow('has closed');
  await root.sleep(0);
  letGo();
  await Promise.all([slow, last]);
  expect(order).toEqual(['other key', 'slow', 'last']);
});
