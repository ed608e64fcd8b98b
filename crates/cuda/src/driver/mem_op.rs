//! Stream memory operations: waiting for a word of memory, and writing one, in a stream's order.

use super::stream::submit;
use crate::abi::prelude::*;

fn word(address: u64, bytes: usize, value: u64) -> Result<rt::Word> {
    let allocation = runtime()?.memory().find(address).ok_or(INVALID_VALUE)?;
    require(address.is_multiple_of(bytes as u64) && address + bytes as u64 <= allocation.end())?;
    Ok(rt::Word { address, bytes, value })
}

fn wait_for(word: rt::Word, flags: u32) -> Result<rt::Op> {
    let test = match flags {
        CU_STREAM_WAIT_VALUE_GEQ => rt::WordTest::AtLeast,
        CU_STREAM_WAIT_VALUE_EQ => rt::WordTest::Equal,
        CU_STREAM_WAIT_VALUE_AND => rt::WordTest::And,
        CU_STREAM_WAIT_VALUE_NOR => rt::WordTest::Nor,
        _ => return Err(INVALID_VALUE),
    };
    Ok(rt::Op::WaitWord(word, test))
}

fn write(word: rt::Word, flags: u32) -> Result<rt::Op> {
    require(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER)?;
    Ok(rt::Op::WriteWord(word))
}

/// One operation of a batch.
fn batched(parameters: &CUstreamBatchMemOpParams) -> Result<rt::Op> {
    // A write has the same fields as a wait.
    let fields = parameters.waitValue();
    let narrow = || word(fields.address, 4, fields.union.value().into());
    let wide = || word(fields.address, 8, fields.union.value64());
    match parameters.operation() {
        CU_STREAM_MEM_OP_WAIT_VALUE_32 => wait_for(narrow()?, fields.flags),
        CU_STREAM_MEM_OP_WRITE_VALUE_32 => write(narrow()?, fields.flags),
        CU_STREAM_MEM_OP_WAIT_VALUE_64 => wait_for(wide()?, fields.flags),
        CU_STREAM_MEM_OP_WRITE_VALUE_64 => write(wide()?, fields.flags),
        // A stream has a barrier between any two operations.
        CU_STREAM_MEM_OP_BARRIER => Ok(rt::Op::Nothing),
        CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES => Err(NOT_SUPPORTED),
        _ => Err(INVALID_VALUE),
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    #[also(cuStreamWaitValue32)]
    #[per_thread(ptsz)]
    fn cuStreamWaitValue32_v2(stream: Handle, address: u64, value: u32, flags: u32) -> Status {
        submit(stream, wait_for(word(address, 4, value.into())?, flags)?)
    }

    #[also(cuStreamWaitValue64)]
    #[per_thread(ptsz)]
    fn cuStreamWaitValue64_v2(stream: Handle, address: u64, value: u64, flags: u32) -> Status {
        submit(stream, wait_for(word(address, 8, value)?, flags)?)
    }

    #[also(cuStreamWriteValue32)]
    #[per_thread(ptsz)]
    fn cuStreamWriteValue32_v2(stream: Handle, address: u64, value: u32, flags: u32) -> Status {
        submit(stream, write(word(address, 4, value.into())?, flags)?)
    }

    #[also(cuStreamWriteValue64)]
    #[per_thread(ptsz)]
    fn cuStreamWriteValue64_v2(stream: Handle, address: u64, value: u64, flags: u32) -> Status {
        submit(stream, write(word(address, 8, value)?, flags)?)
    }

    #[also(cuStreamBatchMemOp)]
    #[per_thread(ptsz)]
    fn cuStreamBatchMemOp_v2(
        stream: Handle,
        count: u32,
        operations: In<CUstreamBatchMemOpParams>,
        flags: u32,
    ) -> Status {
        require(flags == 0)?;
        // All are checked before any is submitted.
        let ops: Result<Vec<_>> = operations.to_vec(count as usize)?.iter().map(batched).collect();
        for op in ops? {
            submit(stream, op)?;
        }
        Ok(())
    }
);
