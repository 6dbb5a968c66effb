//! Where reading meets writing: a block goes from one stream to the other.

use crate::{
    Block, Error,
    write::{WriteFile, WriteStream},
};

impl WriteStream {
    /// Makes a read stream's block dirty as block `number` of `file`, counted in the blocks of the
    /// engine that read it.
    ///
    /// Where both have one block size, a whole block is not copied, but stays pinned until it is
    /// written. A quarter of the engine's pool is always left for reading.
    pub fn forward(&mut self, file: &WriteFile, number: u64, block: Block) -> Result<(), Error> {
        let (engine, size) = (block.engine(), self.block_size);
        let offset = number.saturating_mul(engine.block_size() as u64);
        if engine.block_size() < size {
            return self.patch(file, offset, &block);
        }
        let slots = engine.core().pins.capacity();
        if engine.block_size() == size && block.len() == size && engine.pinned() * 4 <= slots * 3 {
            return self.lend(file, number, Box::new(block));
        }
        (offset / size as u64..)
            .zip(block.chunks(size))
            .try_for_each(|(number, part)| self.write(file, number, part))
    }
}
